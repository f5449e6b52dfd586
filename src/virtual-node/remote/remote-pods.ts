import { ApiError, hasStatus, ignoreNotFound, isConflict } from "../../kube/api-error.ts";
import { pods } from "../../kube/builtin.ts";
import { keyOf } from "../../kube/resource.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { backoffDelay } from "../../time/backoff.ts";
import { dependenciesOf } from "../dependencies.ts";
import type { PodDependencies } from "../dependency-watcher.ts";
import { waitingStatus } from "../pod-status.ts";
import { isFinished, type BoundPod, type NodeContext, type PodReport } from "../provider.ts";
import { nameTaken, Obstacle, type RemoteCluster } from "./cluster.ts";
import type { RemoteConfig } from "./config.ts";
import { localUid, owns, tokenSecretName } from "./names.ts";
import { podPatches, podToCreate, unrecordedFinalizer } from "./pod-writes.ts";
import { admitEphemeral, podRefusals } from "./refusal.ts";
import { environmentFor, translate, type Environment, type RemotePod, type Translation } from "./remote-pod.ts";
import { hasNews, lostReport, plainReport, remoteReport, waitingReport, wasCreated } from "./report.ts";
import { tokenSecret, wantedCopies } from "./wanted-copies.ts";
import type { Workspace } from "./workspace.ts";
import { Workspaces } from "./workspaces.ts";

interface Setback {
  failures: number;
  /** Nothing is tried before this monotonic time. */
  until: number;
  /** Undefined for a failure that says nothing about the pod. */
  obstacle: Obstacle | undefined;
}

const setbackBackoff = { initialMs: 250, maxMs: 30_000 };

/** A new pod's first status waits this long for news from the remote, which saves a write for nearly every pod. */
const quietMs = 5000;

/** Creates, follows and deletes the remote pod of each local one. Call it only once `workspaces` has synced. */
export class RemotePods {
  readonly workspaces: Workspaces;
  readonly #context: NodeContext;
  readonly #remote: RemoteCluster;
  readonly #rules: RemoteConfig["pods"];
  readonly #environment: Environment;
  /** The last known state of each remote pod, also once it is gone, by local UID. */
  readonly #seen = new Map<string, RemotePod>();
  readonly #setbacks = new Map<string, Setback>();
  /** In monotonic time, for pods that this process created. */
  readonly #createdAt = new Map<string, number>();

  constructor(context: NodeContext, remote: RemoteCluster, config: RemoteConfig) {
    this.#context = context;
    this.#remote = remote;
    this.#rules = config.pods;
    this.#environment = environmentFor(context.client.access.cluster.server, config.pods.env);
    this.workspaces = new Workspaces({ ...context, remote, podSeen: (pod) => this.#seen.set(localUid(pod), pod) });
  }

  uids(): Iterable<string> {
    return this.#seen.keys();
  }

  async sync(local: BoundPod, signal: AbortSignal): Promise<PodReport | undefined> {
    const { admitted, refused } = admitEphemeral(local, this.#rules);
    const report = await this.#sync(admitted, signal);
    if (!report || refused.size === 0) return report;
    const ephemeralContainerStatuses = [...(report.ephemeralContainerStatuses ?? [])];
    for (const container of local.spec.ephemeralContainers ?? []) {
      const message = refused.get(container.name);
      // One that an earlier configuration allowed has a status of its own.
      if (!message || ephemeralContainerStatuses.some(({ name }) => name === container.name)) continue;
      const before = local.status?.ephemeralContainerStatuses?.find(({ name }) => name === container.name);
      if (before?.state?.waiting?.message !== message)
        this.#context.events.record(local, "Warning", "UnsupportedPod", message);
      ephemeralContainerStatuses.push(waitingStatus(container, "UnsupportedPod", message));
    }
    return { ...report, ephemeralContainerStatuses };
  }

  async #sync(local: BoundPod, signal: AbortSignal): Promise<PodReport | undefined> {
    const { clock, podChanged } = this.#context;
    const { uid, namespace } = local.metadata;
    const wanted = translate(local, this.#remote.owner, this.#environment);
    const workspace = this.workspaces.find(namespace);
    if (!wasCreated(local) && !this.#seen.has(uid) && (!workspace || workspace.synced)) {
      return this.#start(local, wanted, signal);
    }
    if (!workspace) return lostReport(this.#seen.get(uid), true);
    workspace.claim(local, dependenciesOf(wanted.pod.spec));
    if (!workspace.synced) {
      // Its dependencies are read meanwhile.
      this.#context.dependencies.of(local);
      const problem = wasCreated(local) ? undefined : workspace.accessProblem;
      return problem ? waitingReport(local, "RemoteRefused", problem) : undefined;
    }
    const remote = workspace.podOf(uid);
    if (!remote) return lostReport(this.#seen.get(uid), true);
    if (wasCreated(local)) await this.#dropFinalizer(workspace, remote, signal);
    if (remote.metadata.deletionTimestamp) {
      // On a node that is dead it never goes, and its controller must not wait for ever.
      const leftMs = Date.parse(remote.metadata.deletionTimestamp) - clock.now();
      if (leftMs > 0) podChanged(uid, leftMs);
      return lostReport(remote, leftMs <= 0);
    }
    if (!isFinished(remote.status?.phase)) {
      await this.#attempt(local, signal, () => this.#follow(local, wanted, workspace, remote, signal));
    }
    const quietForMs = (this.#createdAt.get(uid) ?? -Infinity) + quietMs - clock.monotonic();
    if (quietForMs <= 0 || hasNews(local, remote)) return remoteReport(remote);
    podChanged(uid, quietForMs);
    return undefined;
  }

  async stop(local: BoundPod, graceSeconds: number, signal: AbortSignal): Promise<PodReport | undefined> {
    const { uid, namespace, deletionTimestamp } = local.metadata;
    const workspace = this.workspaces.find(namespace);
    const remote = workspace?.podOf(uid);
    if (workspace && (remote || !workspace.synced)) workspace.claim(local, []);
    if (workspace && !workspace.synced) return plainReport(local);
    if (!workspace || !remote) {
      workspace?.release(uid);
      const last = this.#seen.get(uid);
      return last && isFinished(last.status?.phase) ? remoteReport(last) : undefined;
    }
    await this.#dropFinalizer(workspace, remote, signal);
    // A finished pod stays for its logs.
    if (deletionTimestamp || !isFinished(remote.status?.phase)) await this.#delete(remote, graceSeconds, signal);
    return remoteReport(remote);
  }

  async remove(uid: string, signal: AbortSignal): Promise<void> {
    this.#setbacks.delete(uid);
    this.#createdAt.delete(uid);
    let remains = false;
    for (const workspace of this.workspaces.all()) {
      workspace.release(uid);
      const remote = workspace.podOf(uid);
      if (!remote) continue;
      remains = true;
      await this.#dropFinalizer(workspace, remote, signal);
      await this.#delete(remote, undefined, signal);
    }
    if (!remains) this.#seen.delete(uid);
  }

  async #start(local: BoundPod, wanted: Translation, signal: AbortSignal): Promise<PodReport | undefined> {
    const { events, dependencies } = this.#context;
    const refusals = podRefusals(local.spec, this.#rules).join("; ");
    if (refusals) {
      events.record(local, "Warning", "UnsupportedPod", refusals);
      return { phase: "Failed", reason: "UnsupportedPod", message: refusals };
    }
    const found = dependencies.of(local);
    if (found.unread.length > 0) return undefined;
    if (found.missing.length > 0) {
      const message = found.missing.map(({ kind, name }) => `${kind.toLowerCase()} "${name}" not found`).join("; ");
      if (local.status?.message !== message) events.record(local, "Warning", "Failed", message);
      return waitingReport(local, "CreateContainerConfigError", message);
    }
    const obstacle = await this.#attempt(local, signal, () => this.#create(local, wanted, found, signal));
    return obstacle && waitingReport(local, obstacle.reason, obstacle.message);
  }

  async #create(local: BoundPod, wanted: Translation, found: PodDependencies, signal: AbortSignal): Promise<void> {
    const { client, owner } = this.#remote;
    const { uid, namespace } = local.metadata;
    if (!this.workspaces.find(namespace)) await this.workspaces.create(namespace, signal);
    const workspace = this.workspaces.find(namespace);
    if (!workspace) throw new Error("the remote namespace went as soon as it was made");
    workspace.claim(local, dependenciesOf(wanted.pod.spec));
    // The claim brings the pod back when either of these changes.
    if (!workspace.synced || this.#seen.has(uid)) return;
    if (workspace.closing)
      throw new Obstacle("RemoteNamespaceTerminating", `waiting for ${workspace.name} to be deleted`);
    const { metadata } = wanted.pod;
    if (workspace.pods.get(keyOf(metadata)))
      throw new Obstacle("RemotePodTerminating", "waiting for an earlier pod of this name to end");

    await Promise.all([workspace.ensureServiceAccount(signal), this.#copy(local, wanted, found, workspace, signal)]);
    const created = await client.create(pods, podToCreate(wanted.pod), { signal }).catch((error: unknown) => {
      if (!(error instanceof ApiError) || error.reason !== "AlreadyExists") throw error;
      return client.get(pods, metadata, { signal });
    });
    if (!owns(owner, created)) throw nameTaken("Pod", keyOf(metadata));
    this.#createdAt.set(uid, this.#context.clock.monotonic());
    workspace.pods.remember(created);
  }

  async #follow(local: BoundPod, wanted: Translation, workspace: Workspace, remote: RemotePod, signal: AbortSignal) {
    const found = this.#context.dependencies.of(local);
    if (found.unread.length > 0) return;
    await this.#copy(local, wanted, found, workspace, signal);
    for (const { subresource, patch } of podPatches(wanted.pod, remote)) {
      const options = { type: "strategic", subresource, signal } as const;
      workspace.pods.remember(await this.#remote.client.patch(pods, remote.metadata, patch, options));
    }
  }

  async #copy(local: BoundPod, wanted: Translation, found: PodDependencies, workspace: Workspace, signal: AbortSignal) {
    const writes = wantedCopies(wanted.pod, found).map(async (copy) => {
      const copies = workspace.copies[copy.kind];
      // As with a kubelet, a pod that runs keeps the last content of something that it requires.
      if (copy.content) await copies.put(copy.name, copy.content, signal);
      else if (copy.optional) await copies.remove(copy.name, () => workspace.isRequired(copy), signal);
    });
    if (wanted.tokens.size > 0) writes.push(this.#copyTokens(local, wanted, found, workspace, signal));
    await Promise.all(writes);
  }

  async #copyTokens(
    local: BoundPod,
    wanted: Translation,
    found: PodDependencies,
    workspace: Workspace,
    signal: AbortSignal,
  ) {
    const tokens: [string, string][] = [];
    for (const [key, source] of wanted.tokens) {
      const token = await this.#context.tokens.get(local, source, signal).catch((error: unknown) => {
        throw hasStatus(error, 403, 404) ? new Obstacle("TokenUnavailable", error.message) : error;
      });
      tokens.push([key, token]);
    }
    await workspace.copies.Secret.put(tokenSecretName(local.metadata.uid), tokenSecret(tokens, found), signal);
  }

  /** Runs `action` unless it has just failed, and returns what stands in its way. The pod's status must go on meanwhile. */
  async #attempt(local: BoundPod, signal: AbortSignal, action: () => Promise<void>): Promise<Obstacle | undefined> {
    const { clock, events, log, podChanged } = this.#context;
    const { uid } = local.metadata;
    let setback = this.#setbacks.get(uid);
    if (!setback || setback.until <= clock.monotonic()) {
      try {
        await action();
        return void this.#setbacks.delete(uid);
      } catch (err) {
        signal.throwIfAborted();
        const failures = (setback?.failures ?? 0) + 1;
        const obstacle = obstacleIn(err);
        if (obstacle) events.record(local, "Warning", obstacle.reason, obstacle.message);
        else
          log[isConflict(err) ? "debug" : "warn"]({ err, pod: keyOf(local.metadata) }, "cannot bring a pod up to date");
        setback = { failures, obstacle, until: clock.monotonic() + backoffDelay(setbackBackoff, failures) };
        this.#setbacks.set(uid, setback);
      }
    }
    podChanged(uid, setback.until - clock.monotonic());
    return setback.obstacle;
  }

  async #dropFinalizer(workspace: Workspace, { metadata }: RemotePod, signal: AbortSignal): Promise<void> {
    if (!metadata.finalizers?.includes(unrecordedFinalizer)) return;
    const patch = { metadata: { uid: metadata.uid, "$deleteFromPrimitiveList/finalizers": [unrecordedFinalizer] } };
    const pod = await this.#remote.client
      .patch(pods, metadata, patch, { type: "strategic", signal })
      .catch(ignoreNotFound);
    if (pod && !pod.metadata.deletionTimestamp) workspace.pods.remember(pod);
  }

  /** With no `graceSeconds`, the pod's own apply. */
  async #delete({ metadata }: RemotePod, graceSeconds: number | undefined, signal: AbortSignal): Promise<void> {
    // With 0 the object would go while its containers still run.
    const gracePeriodSeconds = graceSeconds === 0 ? 1 : graceSeconds;
    if (metadata.deletionTimestamp && (metadata.deletionGracePeriodSeconds ?? 0) <= (gracePeriodSeconds ?? Infinity))
      return;
    await this.#remote.client.delete(pods, metadata, {
      gracePeriodSeconds,
      preconditions: { uid: metadata.uid },
      signal,
    });
  }
}

/** Quotas, admission and validation answer with these. */
function obstacleIn(error: unknown): Obstacle | undefined {
  if (error instanceof Obstacle) return error;
  const refused = hasStatus(error, 400, 403, 413, 422) || (hasStatus(error, 500) && error.message.includes("webhook"));
  return refused ? new Obstacle("RemoteRefused", `the remote cluster refused: ${messageOf(error)}`) : undefined;
}
