// Takes the start-up taint off a node once its caches are warm. Nothing here ever adds a taint.
import { imageCacheDefaults, startupTaintKey, type AnyImageCache } from "../../api/v1alpha1/index.ts";
import { nodes as nodeResource, type Node } from "../../kube/builtin.ts";
import type { KubeClient } from "../../kube/client.ts";
import { keyOf } from "../../kube/resource.ts";
import { Controller, type Requeue } from "../../reconcile/controller.ts";
import type { Context } from "../context.ts";
import { nodeChooser } from "../rollout/node-choice.ts";
import { ownerOfCache, type Caches } from "./caches.ts";
import { mayUse } from "./limits.ts";
import { isHeld, isWarm } from "./node-view.ts";
import type { Sources } from "./sources.ts";
import { nodesFor, requestFor, targetOf } from "./target.ts";

export function startupTaintController(context: Context, imageCaches: Caches, sources: Sources): Controller {
  const { client, nodes, nodeImages, events, log, metrics, clock } = context;
  const nodesThatAre = nodes.index((node) => (isHeld(node) ? ["held"] : []));
  const heldNames = () => nodesThatAre("held").map(({ metadata }) => metadata.name);

  function waitsFor(node: Node, cache: AnyImageCache): boolean {
    const { metadata, spec } = cache;
    if (!spec.holdNewNodes || spec.suspend || metadata.deletionTimestamp || !nodeChooser(spec)(node)) return false;
    const limits = metadata.namespace && sources.limitsOf(metadata.namespace);
    if (limits && !(limits.allowHoldNewNodes && mayUse(limits, node))) return false;
    if (sources.unlisted(cache).length > 0) return true;
    const target = targetOf(cache, sources, clock.now());
    return (
      nodesFor(target, [node]).chosen.length > 0 &&
      !isWarm(nodeImages.get(node.metadata.name), requestFor(target, node))
    );
  }

  async function reconcile(name: string, signal: AbortSignal): Promise<Requeue> {
    const node = nodes.get(name);
    if (!node || !isHeld(node)) return undefined;
    const cold = imageCaches.list().filter((cache) => waitsFor(node, cache));
    const afterMs = Math.max(...cold.map((cache) => holdEndsAt(node, cache))) - clock.now();
    if (afterMs > 0) return { afterMs };

    nodes.remember(await removeStartupTaint(client, node, signal));
    const timedOut = cold.map(({ metadata }) => ownerOfCache(keyOf(metadata)).replace("/", " "));
    log.info({ node: name, timedOut }, "removed the start-up taint");
    if (timedOut.length > 0) {
      events.record(node, "Warning", "HoldTimedOut", `released without all images of ${timedOut.join(", ")}`);
      for (const cache of cold)
        events.record(cache, "Warning", "HoldTimedOut", `${name} was released without its images`);
    } else {
      events.record(node, "Normal", "HoldReleased", "no ImageCache has images still to come for this node");
    }
    return undefined;
  }

  const ifHeld = (_current: unknown, _previous: unknown, name: string) => (isHeld(nodes.get(name)) ? [name] : []);
  const controller = new Controller({ name: "startup-taint", reconcile, log, metrics, clock })
    .watch(nodes, ifHeld)
    .watch(nodeImages, ifHeld)
    .watch(imageCaches, heldNames)
    .watch(sources.policies, heldNames);
  sources.onChange(() => heldNames().forEach((name) => controller.enqueue(name)));
  return controller;
}

/** Taints are one atomic list, so this fails with a conflict if the Node has changed. */
export function removeStartupTaint(client: KubeClient, { metadata, spec }: Node, signal: AbortSignal): Promise<Node> {
  const taints = spec?.taints?.filter(({ key }) => key !== startupTaintKey);
  const patch = { metadata: { resourceVersion: metadata.resourceVersion }, spec: { taints } };
  return client.patch(nodeResource, metadata.name, patch, { signal });
}

function holdEndsAt({ metadata }: Node, { spec }: AnyImageCache): number {
  const seconds = spec.holdNewNodes?.timeoutSeconds ?? imageCacheDefaults.holdSeconds;
  return Date.parse(metadata.creationTimestamp ?? "") + seconds * 1000;
}
