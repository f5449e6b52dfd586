// Takes the start-up taint off a node once its caches are warm. Nothing here ever adds a taint.
import { imageCacheDefaults, startupTaintKey, type ImageCache } from "../../api/v1alpha1/index.ts";
import { nodes as nodeResource, type Node } from "../../kube/builtin.ts";
import type { Cache } from "../../kube/cache.ts";
import type { KubeClient } from "../../kube/client.ts";
import { Controller, type Requeue } from "../../reconcile/controller.ts";
import type { Context } from "../context.ts";
import { nodeChooser } from "../rollout/node-choice.ts";
import { isHeld, isWarm } from "./node-view.ts";
import type { Sources } from "./sources.ts";
import { requestFor, targetOf } from "./target.ts";

export function startupTaintController(context: Context, imageCaches: Cache<ImageCache>, sources: Sources): Controller {
  const { client, nodes, nodeImages, events, log, metrics, clock } = context;
  const nodesThatAre = nodes.index((node) => (isHeld(node) ? ["held"] : []));
  const heldNames = () => nodesThatAre("held").map(({ metadata }) => metadata.name);

  function waitsFor(node: Node, cache: ImageCache): boolean {
    const { metadata, spec } = cache;
    if (!spec.holdNewNodes || spec.suspend || metadata.deletionTimestamp || !nodeChooser(spec)(node)) return false;
    if (sources.unlisted(spec).length > 0) return true;
    const target = targetOf(cache, sources, clock.now());
    return nodeChooser(target.nodes)(node) && !isWarm(nodeImages.get(node.metadata.name), requestFor(target, node));
  }

  async function reconcile(name: string, signal: AbortSignal): Promise<Requeue> {
    const node = nodes.get(name);
    if (!node || !isHeld(node)) return undefined;
    const cold = imageCaches.list().filter((cache) => waitsFor(node, cache));
    const afterMs = Math.max(...cold.map((cache) => holdEndsAt(node, cache))) - clock.now();
    if (afterMs > 0) return { afterMs };

    nodes.remember(await removeStartupTaint(client, node, signal));
    const timedOut = cold.map(({ metadata }) => metadata.name);
    log.info({ node: name, timedOut }, "removed the start-up taint");
    if (timedOut.length > 0) {
      events.record(
        node,
        "Warning",
        "HoldTimedOut",
        `released without all images of ImageCache ${timedOut.join(", ")}`,
      );
    } else {
      events.record(node, "Normal", "HoldReleased", "no ImageCache has images still to come for this node");
    }
    return undefined;
  }

  const ifHeld = (_current: unknown, _previous: unknown, name: string) => (isHeld(nodes.get(name)) ? [name] : []);
  const controller = new Controller({ name: "startup-taint", reconcile, log, metrics, clock })
    .watch(nodes, ifHeld)
    .watch(nodeImages, ifHeld)
    .watch(imageCaches, heldNames);
  sources.onChange(() => heldNames().forEach((name) => controller.enqueue(name)));
  return controller;
}

/** Taints are one atomic list, so this fails with a conflict if the Node has changed. */
export function removeStartupTaint(client: KubeClient, { metadata, spec }: Node, signal: AbortSignal): Promise<Node> {
  const taints = spec?.taints?.filter(({ key }) => key !== startupTaintKey);
  const patch = { metadata: { resourceVersion: metadata.resourceVersion }, spec: { taints } };
  return client.patch(nodeResource, metadata.name, patch, { signal });
}

function holdEndsAt({ metadata }: Node, { spec }: ImageCache): number {
  const seconds = spec.holdNewNodes?.timeoutSeconds ?? imageCacheDefaults.holdSeconds;
  return Date.parse(metadata.creationTimestamp ?? "") + seconds * 1000;
}
