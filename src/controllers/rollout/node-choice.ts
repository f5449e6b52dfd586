import type { LabelSelector, NodeChoice, NodeRequirement } from "../../api/v1alpha1/index.ts";
import type { KubeObject } from "../../kube/resource.ts";

export function matchesLabels(selector: LabelSelector, labels: Record<string, string> = {}): boolean {
  const { matchLabels = {}, matchExpressions = [] } = selector;
  return (
    Object.entries(matchLabels).every(([key, value]) => labels[key] === value) &&
    matchExpressions.every((requirement) => meets(requirement, labels))
  );
}

export function meets({ key, operator, values = [] }: NodeRequirement, labels: Record<string, string>): boolean {
  const value = Object.hasOwn(labels, key) ? labels[key] : undefined;
  if (operator === "Exists" || operator === "DoesNotExist") return (value !== undefined) === (operator === "Exists");
  if (operator === "Gt") return integer(value) > integer(values[0]);
  if (operator === "Lt") return integer(value) < integer(values[0]);
  return (value !== undefined && values.includes(value)) === (operator === "In");
}

function integer(text = ""): number {
  return /^[-+]?\d+$/.test(text) ? Number(text) : NaN;
}

/** Returns a test of whether a node is chosen. */
export function nodeChooser({ nodeNames, labelSelector }: NodeChoice): (node: KubeObject) => boolean {
  if (labelSelector) return ({ metadata }) => matchesLabels(labelSelector, metadata.labels);
  // A template that renders an empty list must not reach the whole fleet.
  const names = nodeNames && new Set(nodeNames);
  return ({ metadata }) => names?.has(metadata.name) ?? true;
}

/** The chosen nodes, and the names in `nodeNames` that no node has. */
export function chooseNodes<N extends KubeObject>(
  choice: NodeChoice,
  nodes: readonly N[],
): { chosen: N[]; unknownNames: string[] } {
  const chosen = nodes.filter(nodeChooser(choice));
  const known = new Set(chosen.map(({ metadata }) => metadata.name));
  return { chosen, unknownNames: [...new Set(choice.nodeNames).difference(known)] };
}
