// Whether a pod could run on a node, as far as the node's name, labels and taints decide it.
import { group, type NodeRequirement, type Placement, type Toleration } from "../../api/v1alpha1/index.ts";
import type { Node } from "../../kube/builtin.ts";
import { matchesLabels, meets } from "./node-choice.ts";

type Taint = NonNullable<NonNullable<Node["spec"]>["taints"]>[number];

/** These tell of a node that is starting, cordoned or unwell. Pods will come when that has passed. */
const passingTaints = [
  /^node\.(cloudprovider\.)?kubernetes\.io\//,
  /^(startup|ignore|status)-taint\.cluster-autoscaler\.kubernetes\.io\//,
  /^karpenter\.sh\/unregistered$/,
  /not-ready$/,
];

export function couldRunOn(placement: Placement, { metadata: { name, labels }, spec }: Node): boolean {
  const { nodeName, nodeSelector, nodeSelectorTerms, tolerations = [] } = placement;
  const all = (requirements: NodeRequirement[], values = {}) => requirements.every((each) => meets(each, values));
  // An empty term matches no node.
  const hasAffinity = nodeSelectorTerms?.some(
    ({ matchExpressions = [], matchFields = [] }) =>
      matchExpressions.length + matchFields.length > 0 &&
      all(matchExpressions, labels) &&
      all(matchFields, { "metadata.name": name }),
  );
  // A pod that names its node passes by the scheduler, and NoSchedule is only the scheduler's.
  const effects = nodeName ? ["NoExecute"] : ["NoExecute", "NoSchedule"];
  const taints = spec?.taints?.filter(({ key, effect }) => effects.includes(effect) && !isPassing(key)) ?? [];
  return (
    (!nodeName || nodeName === name) &&
    matchesLabels({ matchLabels: nodeSelector }, labels) &&
    hasAffinity !== false &&
    taints.every((taint) => tolerations.some((toleration) => tolerates(toleration, taint)))
  );
}

function isPassing(key: string): boolean {
  return key.startsWith(`${group}/`) || passingTaints.some((pattern) => pattern.test(key));
}

function tolerates({ key, operator, value = "", effect }: Toleration, taint: Taint): boolean {
  if ((effect && effect !== taint.effect) || (key && key !== taint.key)) return false;
  const comparison = operator === "Exists" || operator === "Gt" || operator === "Lt" ? operator : "In";
  return meets({ key: "value", operator: comparison, values: [value] }, { value: taint.value ?? "" });
}
