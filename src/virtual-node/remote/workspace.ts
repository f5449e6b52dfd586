import { hasStatus, isConflict } from "../../kube/api-error.ts";
import { events, pods, serviceAccounts, type Event, type Pod } from "../../kube/builtin.ts";
import { Cache } from "../../kube/cache.ts";
import { keyOf } from "../../kube/resource.ts";
import { runTogether } from "../../reconcile/run-together.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { backoffDelay } from "../../time/backoff.ts";
import { pause } from "../../time/clock.ts";
import { dependenciesOf, type Dependency } from "../dependencies.ts";
import { isFinished, type BoundPod, type NodeContext } from "../provider.ts";
import type { RemoteCluster } from "./cluster.ts";
import { Copies } from "./copies.ts";
import { localUid, ownerSelector } from "./names.ts";
import type { RemotePod } from "./remote-pod.ts";

export interface WorkspaceOptions extends Pick<NodeContext, "events" | "log" | "clock" | "podChanged"> {
  remote: RemoteCluster;
  /** Called with each state of a remote pod. */
  podSeen: (pod: RemotePod) => void;
  /** Something in this namespace may no longer be needed. */
  untidy: (name: string) => void;
}

/** A new RoleBinding takes a moment to count. */
const backoff = { initialMs: 25, maxMs: 5000 };
const accessCheckMs = 10_000;

const copyKey = ({ kind, name }: Pick<Dependency, "kind" | "name">) => `${kind}/${name}`;

/** One remote namespace of ours: what we have in it, and which local pods count on it. */
export class Workspace {
  readonly name: string;
  readonly pods: Cache<Pod, RemotePod>;
  readonly copies: Record<Dependency["kind"], Copies>;
  /** Set once its deletion is decided. Pods then wait for the next namespace of its name. */
  closing = false;
  /** Why we may not use it, if we know. */
  accessProblem: string | undefined;
  readonly #options: WorkspaceOptions;
  readonly #events: Cache<Event>;
  readonly #byUid: (uid: string) => RemotePod[];
  readonly #podsUsing: (copy: string) => RemotePod[];
  /** By local UID. */
  readonly #claims = new Map<string, { pod: BoundPod; copies: Set<string> }>();
  #serviceAccount: Promise<void> | undefined;

  constructor(name: string, options: WorkspaceOptions) {
    const { remote, clock } = options;
    const shared = { log: options.log.child({ cluster: "remote", namespace: name }), clock, backoff };
    this.name = name;
    this.#options = options;
    this.pods = new Cache(remote.client, pods, {
      ...shared,
      namespace: name,
      labelSelector: ownerSelector(remote.owner),
    });
    this.#byUid = this.pods.index((pod) => [localUid(pod)]);
    this.#podsUsing = this.pods.index((pod) =>
      isFinished(pod.status?.phase) ? [] : dependenciesOf(pod.spec).map(copyKey),
    );
    this.pods.onChange((current, previous) => this.#podChanged(current, previous));
    this.copies = {
      ConfigMap: new Copies("ConfigMap", name, remote, shared),
      Secret: new Copies("Secret", name, remote, shared),
    };
    for (const [kind, { cache }] of this.#eachKind()) {
      cache.onChange((current, previous) => {
        const key = copyKey({ kind, name: (current ?? previous)?.metadata.name ?? "" });
        if (previous) this.#wakeClaims(({ copies }) => copies.has(key));
        else options.untidy(name);
      });
    }
    this.#events = new Cache(remote.client, events, {
      ...shared,
      namespace: name,
      fieldSelector: "involvedObject.kind=Pod",
    });
    this.#events.onChange((event) => this.#forward(event));
  }

  get synced(): boolean {
    return this.#caches().every((cache) => cache.synced);
  }

  get isUnused(): boolean {
    return this.synced && this.#claims.size === 0 && this.pods.size === 0;
  }

  podOf(uid: string): RemotePod | undefined {
    return this.#byUid(uid)[0];
  }

  /** Keeps the namespace and these copies for a pod, and has the pod looked at again when they change. */
  claim(pod: BoundPod, copies: Dependency[]): void {
    this.#claims.set(pod.metadata.uid, { pod, copies: new Set(copies.map(copyKey)) });
  }

  release(uid: string): void {
    if (this.#claims.delete(uid)) this.#options.untidy(this.name);
  }

  /** Whether a remote pod cannot do without this copy. */
  isRequired(copy: Dependency): boolean {
    const requires = (other: Dependency) => !other.optional && copyKey(other) === copyKey(copy);
    return this.#podsUsing(copyKey(copy)).some(({ spec }) => dependenciesOf(spec).some(requires));
  }

  async removeUnusedCopies(signal: AbortSignal): Promise<void> {
    for (const [kind, copies] of this.#eachKind()) {
      for (const { metadata } of copies.cache.list()) {
        const key = copyKey({ kind, name: metadata.name });
        const isNeeded = () =>
          this.#podsUsing(key).length > 0 || this.#claims.values().some((claim) => claim.copies.has(key));
        await copies.remove(metadata.name, isNeeded, signal);
      }
    }
  }

  /** The remote's controller makes this account too, but pods are refused until it has. */
  ensureServiceAccount(signal: AbortSignal): Promise<void> {
    const metadata = { name: "default", namespace: this.name };
    this.#serviceAccount ??= this.#options.remote.client.create(serviceAccounts, { metadata }, { signal }).then(
      () => undefined,
      (error: unknown) => {
        if (isConflict(error)) return;
        this.#serviceAccount = undefined;
        throw error;
      },
    );
    return this.#serviceAccount;
  }

  /** Runs until the namespace is gone, or the agent stops. */
  async run(signal: AbortSignal): Promise<void> {
    const { untidy, podChanged } = this.#options;
    const asked = Promise.withResolvers<void>();
    const watch = async (stop: AbortSignal) => {
      await asked.promise;
      void Promise.all(this.#caches().map((cache) => cache.whenSynced(stop))).then(() => {
        this.#wakeClaims(() => true);
        for (const pod of this.pods.list()) podChanged(localUid(pod));
        untidy(this.name);
      });
      await runTogether(this.#caches(), stop);
    };
    await runTogether([{ run: (stop) => this.#keepAccess(asked.resolve, stop) }, { run: watch }], signal);
    this.#wakeClaims(() => true);
  }

  async #keepAccess(asked: () => void, signal: AbortSignal): Promise<void> {
    const { remote, clock, log } = this.#options;
    for (let failures = 0; !signal.aborted;) {
      try {
        if (!this.closing && (failures > 0 || this.pods.watchingSince === undefined))
          await remote.takeWorkloadsRole(this.name, signal);
        this.accessProblem = undefined;
        failures = 0;
      } catch (err) {
        // A user with wide rights needs no binding, and then the watches work all the same.
        const refused = hasStatus(err, 403, 404, 422);
        if (!refused || !this.synced) log.warn({ err, namespace: this.name }, "cannot prepare a remote namespace");
        this.accessProblem = refused ? messageOf(err) : undefined;
        failures = refused && this.synced ? 0 : failures + 1;
        if (refused) this.#wakeClaims(() => true);
      }
      asked();
      await pause(
        clock,
        failures > 0 ? backoffDelay({ initialMs: 100, maxMs: accessCheckMs }, failures) : accessCheckMs,
        signal,
      );
    }
    asked();
  }

  #podChanged(current: RemotePod | undefined, previous: RemotePod | undefined): void {
    const { podSeen, podChanged, untidy } = this.#options;
    if (current) podSeen(current);
    for (const pod of [previous, current]) if (pod) podChanged(localUid(pod));
    if (!current || isFinished(current.status?.phase)) untidy(this.name);
    // A new pod of this name may have waited for it.
    if (!current) this.#wakeClaims(({ pod }) => pod.metadata.name === previous?.metadata.name);
  }

  /** The first list holds what an earlier agent has passed on already. */
  #forward(event: Event | undefined): void {
    if (!event || !this.#events.synced) return;
    const { name = "", uid } = event.involvedObject;
    // An Event can overtake the answer to the pod's creation.
    const remote = this.pods.get(keyOf({ namespace: this.name, name }));
    if (remote && remote.metadata.uid !== uid) return;
    const claim = remote
      ? this.#claims.get(localUid(remote))
      : this.#claims.values().find(({ pod }) => pod.metadata.name === name);
    if (!claim) return;
    const type = event.type === "Warning" ? "Warning" : "Normal";
    this.#options.events.record(claim.pod, type, event.reason ?? "Remote", event.message ?? "");
  }

  #wakeClaims(matches: (claim: { pod: BoundPod; copies: Set<string> }) => boolean): void {
    for (const [uid, claim] of this.#claims) if (matches(claim)) this.#options.podChanged(uid);
  }

  #eachKind(): [Dependency["kind"], Copies][] {
    return Object.entries(this.copies) as [Dependency["kind"], Copies][];
  }

  #caches() {
    return [this.pods, this.copies.ConfigMap.cache, this.copies.Secret.cache, this.#events];
  }
}
