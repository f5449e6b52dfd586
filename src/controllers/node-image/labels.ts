// Gives a NodeImage its Node's labels. Server-side apply knows which labels are ours, so a label that the Node drops
// goes, and one that a user set stays as the user set it.
import { createHash } from "node:crypto";
import { group, nodeImageKind, type NodeImage } from "../../api/v1alpha1/index.ts";
import { hasStatus } from "../../kube/api-error.ts";
import type { Node } from "../../kube/builtin.ts";
import type { KubeClient } from "../../kube/client.ts";
import { lastAppliedAnnotation } from "../../kube/resource.ts";

/** A hash of the Node's labels as they were last copied. A NodeImage that lacks it has never met its Node. */
const copiedAnnotation = `${group}/node-labels-hash`;

export function hasMetNode({ metadata }: NodeImage): boolean {
  return metadata.annotations?.[copiedAnnotation] !== undefined;
}

export function hasLabelsOf(node: Node, { metadata: { labels = {}, annotations } }: NodeImage): boolean {
  return (
    annotations?.[copiedAnnotation] === labelsHash(node) &&
    Object.keys(node.metadata.labels ?? {}).every((key) => Object.hasOwn(labels, key))
  );
}

/** Creates the NodeImage if there is no `existing` one. */
export async function copyLabels(
  client: KubeClient,
  node: Node,
  existing: NodeImage | undefined,
  signal: AbortSignal,
): Promise<NodeImage> {
  // Without a last-applied annotation, even an empty one, a user's first `kubectl apply` prints a warning.
  const neverApplied = !existing || existing.metadata.annotations?.[lastAppliedAnnotation] === "";
  const annotations = { [copiedAnnotation]: labelsHash(node), ...(neverApplied && { [lastAppliedAnnotation]: "" }) };
  const apply = (labels: [string, string][]) =>
    client.apply(
      nodeImageKind,
      {
        metadata: {
          name: node.metadata.name,
          uid: existing?.metadata.uid,
          labels: Object.fromEntries(labels),
          annotations,
        },
        // So that a JSON patch can add /spec/images.
        spec: {},
      },
      { fieldManager: "nodeimage-node-labels", signal },
    );
  const labels = Object.entries(node.metadata.labels ?? {});
  try {
    return await apply(labels);
  } catch (error) {
    if (!hasStatus(error, 409)) throw error;
    const contested = new Set(error.causes.map(({ field }) => field));
    if (contested.has(`.metadata.annotations.${copiedAnnotation}`)) {
      // A restored backup, or an edited copy of another NodeImage, has brought a hash that is not ours to apply over.
      const patch = { metadata: { annotations: { [copiedAnnotation]: null } } };
      await client.patch(nodeImageKind, node.metadata.name, patch, { signal });
    }
    return apply(labels.filter(([key]) => !contested.has(`.metadata.labels.${key}`)));
  }
}

function labelsHash({ metadata: { labels = {} } }: Node): string {
  const lines = Object.entries(labels).map(([key, value]) => `${key}=${value}`);
  return createHash("sha256").update(lines.sort().join("\n")).digest("hex").slice(0, 16);
}
