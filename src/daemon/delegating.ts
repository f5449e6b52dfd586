// The daemon of a node that keeps no images: it hands its NodeImage to a delegate, and reports what that says.
import type { NodeImage, NodeImageSpec, NodeImageStatus, TagStatus } from "../api/v1alpha1/index.ts";
import { lineId } from "../entries/entry.ts";
import { observedRequests, statusLines } from "../entries/reports.ts";
import { wantedPulls, type WantedPull } from "../entries/wanted.ts";
import type { DelegatedPull, DelegatedRequest, PullDelegate } from "../images/delegate.ts";
import { keyOf } from "../kube/resource.ts";
import { matchCredentials } from "../oci/credentials/logins.ts";
import { PullError } from "../oci/pull-error.ts";
import { Controller } from "../reconcile/controller.ts";
import { runTogether } from "../reconcile/run-together.ts";
import { secretReader } from "./cluster.ts";
import { loginsFor, type PullLogins, type PullSecret } from "./pull-secrets.ts";
import type { PullSummary } from "./pull-state.ts";
import { runShell, type Reconciler, type ShellHooks, type ShellOptions } from "./shell.ts";
import { statusOf } from "./status.ts";

/** A registry's short-lived logins are replaced in their Secret, and no node may watch that. */
const secretRecheckMs = 30_000;

/** What was read of a pull's Secrets. */
type SecretsOf = (pull: WantedPull) => PullSecret[];

/** Runs until `signal` aborts. */
export function runDelegatingDaemon(options: ShellOptions, delegate: PullDelegate, signal: AbortSignal) {
  const { nodeName, client, namespace, log, metrics, clock } = options;
  const readSecret = secretReader(client, namespace);
  let followed: NodeImage | undefined;
  let requested: { of: NodeImage["metadata"] | undefined; secretsOf: SecretsOf } | undefined;

  async function request(stop: AbortSignal) {
    const nodeImage = followed;
    const wanted = pullsToDelegate(nodeImage?.spec);
    const named = new Map(wanted.flatMap(({ settings }) => settings.pullSecrets).map((each) => [keyOf(each), each]));
    const read = new Map<string, PullSecret>();
    for (const [key, reference] of named) {
      const secret = await readSecret(reference, stop);
      // An outage must not take a login away.
      if ("problem" in secret && secret.problem.recovery === "waiting") throw secret.problem;
      read.set(key, secret);
    }
    const secretsOf: SecretsOf = ({ settings }) => settings.pullSecrets.flatMap((each) => read.get(keyOf(each)) ?? []);
    delegate.request(requestsFor(wanted, secretsOf));
    requested = { of: nodeImage?.metadata, secretsOf };
    return named.size > 0 ? { afterMs: secretRecheckMs } : undefined;
  }

  function open({ onChange }: ShellHooks): Reconciler {
    const reconcile = (_: string, stop: AbortSignal) => request(stop).finally(onChange);
    const backoff = { initialMs: 250, maxMs: secretRecheckMs };
    const controller = new Controller({ name: "delegated-pulls", reconcile, backoff, log, metrics, clock });
    return {
      // This machine's disk and load say nothing about where the images go.
      measure: () => Promise.resolve(undefined),
      follow(nodeImage) {
        followed = nodeImage;
        controller.enqueue(nodeName);
      },
      status(stored) {
        const pulls = delegate.pulls();
        const { uid, generation } = stored.metadata;
        if (!pulls || !requested || requested.of?.uid !== uid || requested.of?.generation !== generation)
          return undefined;
        return delegatedStatus(stored, pulls, requested.secretsOf, clock.now());
      },
      run: (stop) => runTogether([controller, { run: (both) => delegate.run(onChange, both) }], stop),
    };
  }
  return runShell(options, open, signal);
}

/** A delegate has one result for an image, and counts no bytes, so it cannot keep namespaces apart. */
export function pullsToDelegate(spec: NodeImageSpec | undefined): WantedPull[] {
  const message = "a remote node takes no NamespacedImageCache; choose other nodes, or use an ImageCache";
  return wantedPulls(spec).map((pull) =>
    pull.settings.tenant ? { ...pull, reference: new PullError("LimitExceeded", message) } : pull,
  );
}

/** Images that name other Secrets are other requests, so that no login serves an image whose entries lack it. */
export function requestsFor(wanted: WantedPull[], secretsOf: SecretsOf): DelegatedRequest[] {
  const valid = wanted.filter(({ reference }) => !(reference instanceof PullError));
  const sourcesOf = (pull: WantedPull) => [...new Set(secretsOf(pull).map(({ source }) => source))].sort();
  return [...Map.groupBy(valid, (pull) => sourcesOf(pull).join("\n")).values()].map((pulls) => {
    const references = pulls.flatMap(({ reference }) => (reference instanceof PullError ? [] : [reference]));
    const distinct = new Map(pulls.flatMap(secretsOf).map((secret) => [secret.source, secret]));
    const secrets = [...distinct.values()].map((secret) => ({
      source: secret.source,
      logins: ("logins" in secret ? secret.logins : []).filter((login) =>
        references.some((reference) => matchCredentials([login], reference).length > 0),
      ),
    }));
    return { ...settingsOf(pulls), secrets: secrets.sort((a, b) => (a.source < b.source ? -1 : 1)) };
  });
}

function settingsOf(valid: WantedPull[]): Omit<DelegatedRequest, "secrets"> {
  const entries = valid.flatMap((pull) => pull.entries);
  const settings = valid.map((pull) => pull.settings);
  const finite = (value: number) => (Number.isFinite(value) ? value : undefined);
  return {
    images: valid.map(({ key }) => key).sort(),
    version: entries.reduce((sum, { version }) => (sum + version) % 2 ** 52, 0),
    always: entries.some(({ always }) => always),
    priority: finite(Math.max(...settings.map(({ priority }) => priority))) ?? 0,
    pin: settings.some(({ pin }) => pin),
    reclaim: valid.every(({ retainers }) => retainers.length === 0),
    anyPod: entries.length > 0 && entries.every((entry) => entry.settings.access === "AnyPod"),
    timeoutSeconds: Math.max(1, ...settings.map(({ timeoutSeconds }) => timeoutSeconds)),
    backoffLimit: Math.max(0, ...settings.map(({ backoffLimit }) => backoffLimit)),
    activeDeadlineSeconds: finite(Math.max(...settings.map((each) => each.activeDeadlineSeconds ?? Infinity))),
    refreshSeconds: finite(Math.min(...settings.map((each) => each.refreshSeconds ?? Infinity))),
  };
}

function delegatedStatus(
  { metadata, spec, status }: NodeImage,
  delegated: ReadonlyMap<string, DelegatedPull>,
  secretsOf: SecretsOf,
  now: number,
): NodeImageStatus | undefined {
  const lines = statusLines(status);
  const pulls = pullsToDelegate(spec).map((wanted) => {
    const { key, reference, entries } = wanted;
    const pull: DelegatedPull =
      reference instanceof PullError
        ? { phase: "Failed", reason: reference.reason, message: reference.message }
        : explained(delegated.get(key) ?? { phase: "Waiting" }, loginsFor(reference, secretsOf(wanted), true));
    return { wanted, state: summaryOf(pull, entries.map((entry) => lines.get(lineId(entry))).find(Boolean), now) };
  });
  const requests = observedRequests(spec);
  return statusOf({ pulls, generation: metadata.generation, requests, backend: undefined }, status, now);
}

/** Only this side knows of a Secret that is missing or lacks the registry. */
function explained(pull: DelegatedPull, logins: PullLogins): DelegatedPull {
  if (pull.reason !== "Unauthorized") return pull;
  const { reason, message } = logins.explain(new PullError(pull.reason, pull.message ?? ""));
  return { ...pull, reason, message };
}

/** Times are those at which this node first saw each thing, since a TTL counts from them. */
function summaryOf(pull: DelegatedPull, stored: TagStatus | undefined, now: number): PullSummary {
  const { phase, reason, message, attempts = 0, digest, imageId = "", bytes } = pull;
  const isOver = (each: string | undefined) => each === "Succeeded" || each === "Failed";
  const kept = (time: string | undefined, keep: boolean) => (keep && time ? Date.parse(time) : now);
  const samePhase = stored?.phase === phase;
  return {
    phase,
    reason,
    message,
    attempts,
    startTime: phase === "Waiting" ? undefined : kept(stored?.startTime, samePhase || !isOver(stored?.phase)),
    completionTime: isOver(phase) ? kept(stored?.completionTime, samePhase) : undefined,
    progress: bytes && { bytesDone: bytes.done, bytesTotal: bytes.total, bytesUnpacked: 0 },
    image: phase === "Succeeded" ? { id: imageId, digest, size: bytes?.total ?? 0, method: "runtime" } : undefined,
  };
}
