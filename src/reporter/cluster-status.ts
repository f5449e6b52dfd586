import type { Node } from "../kube/builtin.ts";
import { parseQuantity } from "../kube/quantity.ts";
import { findCondition } from "../reconcile/conditions.ts";

export interface NodeTotals {
  nodes: number;
  readyNodes: number;
  capacity: Record<string, string>;
  allocatable: Record<string, string>;
}

export interface ClusterStatus {
  /** Undefined until the Nodes have been listed. */
  totals: NodeTotals | undefined;
  /** The kinds whose changes have not been arriving for a while. */
  unwatched: string[];
}

export function isReady(node: Node): boolean {
  return findCondition(node.status?.conditions, "Ready")?.status === "True";
}

/** All that `totalsOf` reads of a Node. */
export function slimNode({ metadata: { name, resourceVersion }, spec, status }: Node): Node {
  return {
    metadata: { name, resourceVersion },
    spec: { unschedulable: spec?.unschedulable },
    status: {
      capacity: status?.capacity,
      allocatable: status?.allocatable,
      conditions: status?.conditions?.filter(({ type }) => type === "Ready"),
    },
  };
}

export function totalsOf(nodes: readonly Node[]): NodeTotals {
  const ready = nodes.filter(isReady);
  const usable = ready.filter(({ spec }) => !spec?.unschedulable);
  return {
    nodes: nodes.length,
    readyNodes: ready.length,
    capacity: sumResources(usable.map(({ status }) => status?.capacity ?? {})),
    allocatable: sumResources(usable.map(({ status }) => status?.allocatable ?? {})),
  };
}

function sumResources(lists: readonly Record<string, string>[]): Record<string, string> {
  const byName = Map.groupBy(lists.flatMap(Object.entries<string>), ([name]) => name);
  return Object.fromEntries(
    [...byName].map(([name, entries]) => [name, sumQuantities(entries.map(([, text]) => text))]),
  );
}

/** Exact, in the largest binary unit that divides it if any part was in one. */
function sumQuantities(parts: readonly string[]): string {
  const sum = parts.reduce((total, part) => total + (parseQuantity(part) ?? 0), 0);
  const thousandths = Math.round((sum % 1) * 1000);
  if (thousandths % 1000 !== 0) return `${Math.round(sum * 1000)}m`;
  const whole = Math.round(sum);
  const units = whole > 0 && parts.some((part) => part.endsWith("i")) ? ["", "Ki", "Mi", "Gi", "Ti", "Pi"] : [""];
  const power = units.findLastIndex((_unit, index) => whole % 1024 ** index === 0);
  return `${whole / 1024 ** power}${units[power]}`;
}
