// Watches caches and jobs until there is a verdict, for `warm` and `wait`.
import { InvalidArgumentError, type Command } from "commander";
import type { KindDescriptor } from "../../api/v1alpha1/index.ts";
import { hasStatus, isNotFound } from "../../kube/api-error.ts";
import type { KubeClient } from "../../kube/client.ts";
import { listWatch } from "../../kube/list-watch.ts";
import { keyOf } from "../../kube/resource.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { systemClock } from "../../time/clock.ts";
import { addClusterFlags, integer, outputOption, type ClusterFlags } from "../flags.ts";
import { printable } from "../table.ts";
import { queued, unseen, verdictOn, type CacheOrJob, type Demand, type Verdict } from "./verdict.ts";

export interface WaitFlags extends ClusterFlags, Demand {
  readonly namespace?: string;
  readonly timeoutSeconds: number;
  readonly output: "text" | "json";
}

export interface Subject {
  /** How messages call it. */
  readonly title: string;
  readonly kind: KindDescriptor<CacheOrJob>;
  readonly name: string;
  readonly namespace?: string | undefined;
}

export function addWaitFlags(command: Command): Command {
  command
    .option(
      "--min-nodes <count>",
      "be content with this many of the chosen nodes, such as 3 or 90% (default: all that are available)",
      nodeCount,
    )
    .option("--allow-no-nodes", "do not fail for want of an available node, as with a pool that is scaled to zero")
    .option("--timeout-seconds <seconds>", "fail after this long", integer(1, 86_400), 1800)
    .addOption(outputOption("text", "json"));
  return addClusterFlags(command);
}

export function nodeCount(text: string): number | string {
  if (/^([1-9]\d?|100)%$/.test(text)) return text;
  if (/^[1-9]\d{0,8}$/.test(text)) return Number(text);
  throw new InvalidArgumentError("Expected a number from 1, or a percentage from 1% to 100%.");
}

/**
 * Runs a command's work with a signal that aborts at its time limit or when it is interrupted, and sets the exit code.
 * The work gives whether it succeeded.
 */
export async function runToVerdict(flags: WaitFlags, work: (signal: AbortSignal) => Promise<boolean>): Promise<void> {
  const stop = new AbortController();
  const end = (code: number, why: string) => {
    if (!stop.signal.aborted) process.exitCode = code;
    stop.abort(new Error(why));
  };
  for (const [name, code] of Object.entries({ SIGHUP: 129, SIGINT: 130, SIGTERM: 143 })) {
    process.once(name, () => end(code, "interrupted"));
  }
  using _limit = setTimeout(end, flags.timeoutSeconds * 1000, 1, `timed out after ${flags.timeoutSeconds} s`);
  try {
    if (await work(stop.signal)) process.exitCode = 0;
    else process.exitCode ??= 1;
  } catch (error) {
    process.exitCode ??= 1;
    note(`nodeimage: ${messageOf(error)}`);
  }
}

export function note(text: string): void {
  console.error(printable(text));
}

/**
 * Shows progress until all have succeeded, one has failed, or `signal` aborts. Prints the result, and gives whether all
 * succeeded. `start` is called for each in turn. If it gives false, it is called again when another has succeeded.
 */
export async function awaitAll<Each extends Subject>(
  client: KubeClient,
  subjects: readonly Each[],
  flags: WaitFlags,
  signal: AbortSignal,
  start: (subject: Each, done: readonly Each[]) => Promise<boolean> = () => Promise.resolve(true),
) {
  const verdicts = new Map<Subject, Verdict>(subjects.map((subject) => [subject, queued]));
  const failure = new AbortController();
  const stop = AbortSignal.any([signal, failure.signal]);
  async function follow(subject: Subject): Promise<void> {
    for await (const object of versionsOf(client, subject, stop)) {
      const verdict = verdictOn(object, flags);
      if (!verdict) continue;
      const isNews = verdict.message !== verdicts.get(subject)?.message;
      verdicts.set(subject, verdict);
      if (verdict.state === "Failed") failure.abort();
      if (verdict.state !== "Waiting") return;
      if (isNews) note(`${subject.title}: ${verdict.message}`);
    }
  }
  const following = new Map<Each, Promise<void>>();
  async function takeTurn(subject: Each): Promise<void> {
    while (!stop.aborted) {
      const done = subjects.filter((each) => verdicts.get(each)?.state === "Succeeded");
      if (await start(subject, done)) {
        verdicts.set(subject, unseen);
        const followed = follow(subject);
        // Its error is thrown below.
        followed.catch(() => failure.abort());
        return void following.set(subject, followed);
      }
      await Promise.race([...following].filter(([each]) => !done.includes(each)).map(([, followed]) => followed));
    }
  }
  try {
    for (const subject of subjects) await takeTurn(subject);
    await Promise.all(following.values());
  } finally {
    failure.abort();
  }
  report(verdicts, flags, signal);
  return verdicts.values().every(({ state }) => state === "Succeeded");
}

function report(verdicts: ReadonlyMap<Subject, Verdict>, { output }: WaitFlags, signal: AbortSignal): void {
  for (const [{ title }, { state, message }] of verdicts) {
    if (state === "Failed") note(`nodeimage: ${title}: ${message}`);
    if (state === "Waiting" && signal.aborted) note(`nodeimage: ${title}: ${messageOf(signal.reason)}: ${message}`);
    if (state === "Succeeded" && output === "text") console.log(printable(`${title}: ${message}`));
  }
  if (output === "text") return;
  const results = Array.from(verdicts, ([{ title }, { state, message, tally }]) => {
    const { desired, succeeded, failed, unavailable, unavailableNodes, closed, closedNodes } = tally ?? {};
    return {
      name: title,
      state,
      message,
      desired,
      succeeded,
      failed,
      unavailable,
      unavailableNodes,
      closed,
      closedNodes,
    };
  });
  console.log(JSON.stringify(results, undefined, 2));
}

/** Ends when `signal` aborts. A failure before the first watch opens is thrown, and any later one is outlasted. */
export async function* versionsOf(
  client: KubeClient,
  subject: Subject,
  signal: AbortSignal,
): AsyncGenerator<CacheOrJob> {
  const { kind, name, namespace } = subject;
  const selection = { namespace, fieldSelector: `metadata.name=${name}` };
  let started = false;
  const gone = () => new Error(`${kind.kind} ${keyOf(subject)} ${started ? "was deleted" : "does not exist"}`);
  for await (const seen of listWatch(client, kind, selection, systemClock, signal)) {
    if (seen.type === "deleted" || (seen.type === "page" && seen.items.length === 0)) throw gone();
    if (seen.type === "page") yield* seen.items;
    if (seen.type === "changed") yield seen.object;
    if (seen.type === "watching") started = true;
    if (seen.type !== "failed" || hasStatus(seen.error, 410)) continue;
    if (!started) throw explainMissingKind(kind, seen.error);
    note(`${subject.title}: trying again after: ${messageOf(seen.error)}`);
  }
}

export function explainMissingKind({ kind }: KindDescriptor, error: unknown): unknown {
  const isUnserved = isNotFound(error) && !messageOf(error).includes('namespaces "');
  return isUnserved ? new Error(`this cluster has no ${kind} kind: install nodeimage first`) : error;
}
