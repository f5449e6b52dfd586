// What `nodeimage warm` would do: which nodes it would ask, and whether the registry has the images for them.
import { imageCachePolicyKind, nodeImageKind, apiVersion, type AnyImageCache } from "../../api/v1alpha1/index.ts";
import { limitsOf } from "../../controllers/image-cache/limits.ts";
import { runtimeClasses } from "../../controllers/image-cache/runtime-class.ts";
import { closedIn } from "../../controllers/image-cache/status.ts";
import { nodesFor, targetOf } from "../../controllers/image-cache/target.ts";
import { whyUnavailable } from "../../controllers/rollout/availability.ts";
import { secretReader } from "../../daemon/cluster.ts";
import { hasStatus } from "../../kube/api-error.ts";
import { nodes as nodeKind } from "../../kube/builtin.ts";
import type { KubeClient } from "../../kube/client.ts";
import { matchCredentials } from "../../oci/credentials/logins.ts";
import { userCredentials } from "../../oci/credentials/user-credentials.ts";
import { PullError } from "../../oci/pull-error.ts";
import { parseReference } from "../../oci/reference.ts";
import { parsePlatform } from "../../oci/registry/platform.ts";
import { createRegistries, type Registries } from "../../oci/registry/registries.ts";
import { formatBytes } from "../../telemetry/format.ts";
import { createLogger } from "../../telemetry/logger.ts";
import { formatTable, printable } from "../table.ts";
import { version } from "../version.ts";
import { note, versionsOf, type WaitFlags } from "./follow.ts";
import type { PlannedCache } from "./plan.ts";
import { TemporaryCaches, withName } from "./temporary-caches.ts";
import { judge, some, verdictOn, type Tally } from "./verdict.ts";

export interface DryRunFlags extends WaitFlags {
  readonly insecureRegistry?: string[];
  readonly registryCa?: string[];
}

interface Chosen extends Pick<
  Tally,
  "desired" | "unavailable" | "unavailableNodes" | "closed" | "closedNodes" | "problem" | "message"
> {
  /** Those that are available, or the first of them. */
  readonly nodes: readonly string[];
  /** Empty if they cannot be told. */
  readonly platforms: readonly string[];
}

type Lookup = { image: string; platform: string } & ({ digest: string; bytes: number } | { problem: PullError });

/** For a user who cannot see the nodes, an image must have one of these. */
const usualPlatforms = ["linux/amd64", "linux/arm64"];

/** Gives whether the real run could succeed. */
export async function dryRun(
  client: KubeClient,
  caches: readonly PlannedCache[],
  flags: DryRunFlags,
  signal: AbortSignal,
) {
  const registries = createRegistries(createLogger("error"), {
    userAgent: `nodeimage/${version}`,
    environment: process.env,
    insecureHosts: flags.insecureRegistry ?? [],
    caFiles: flags.registryCa ?? [],
  });
  await using stack = new AsyncDisposableStack();
  stack.defer(() => registries.close());
  const choose = await nodeReader(client, caches, signal).catch((error: unknown) => {
    if (!hasStatus(error, 403)) throw error;
    return (cache: PlannedCache) => askController(client, cache, signal);
  });

  const results = [];
  for (const cache of caches) {
    const chosen = await choose(cache);
    const lookups = await lookUpAll(client, registries, cache, chosen.platforms, signal);
    // The verdict if every available node had the images.
    const done = { succeeded: chosen.desired - chosen.unavailable, failed: 0, busy: false, working: [], failures: [] };
    const { state, message } = judge({ ...chosen, ...done }, flags);
    const problems = [
      ...(state === "Failed" ? [message.replace(" done", " available")] : []),
      ...lookups.flatMap((each) =>
        "problem" in each ? [`${each.problem.reason}: ${each.image}: ${each.problem.message}`] : [],
      ),
    ];
    if (flags.output === "text") console.log(render(cache, chosen, lookups).join("\n"));
    for (const problem of problems) note(`nodeimage: ${cache.title}: ${problem}`);
    const { desired, nodes, unavailable, unavailableNodes, closed, closedNodes } = chosen;
    const images = lookups.map((each) => ("problem" in each ? { ...each, problem: each.problem.reason } : each));
    const leftOut = { unavailable, unavailableNodes, closed, closedNodes };
    results.push({ name: cache.title, desired, nodes, ...leftOut, images, problems });
  }
  if (flags.output === "json") console.log(JSON.stringify(results, undefined, 2));
  return results.every(({ problems }) => problems.length === 0);
}

/** Chooses as the controller does, and writes nothing. */
async function nodeReader(client: KubeClient, caches: readonly PlannedCache[], signal: AbortSignal) {
  const nodes = await client.list(nodeKind, { signal });
  const policies = await client.list(imageCachePolicyKind, { signal });
  const namesClass = caches.some(({ spec }) => spec.groups?.some(({ placement }) => placement.runtimeClassName));
  const classes = namesClass ? await client.list(runtimeClasses, { signal }) : [];
  const schedulings = new Map(classes.map(({ metadata, scheduling = {} }) => [metadata.name, scheduling]));
  const nodesByName = new Map(nodes.map((node) => [node.metadata.name, node]));
  const available = new Set<string>();
  for await (const { items } of client.pages(nodeImageKind, { pageSize: 100, signal })) {
    for (const each of items) {
      if (!whyUnavailable(nodesByName.get(each.metadata.name), each)) available.add(each.metadata.name);
    }
  }
  const none = () => [];
  const sources = {
    workloadsOf: none,
    secretsOfAccount: none,
    schedulingOf: (name: string) => schedulings.get(name),
    nodesOf: none,
    limitsOf: (name: string) => limitsOf(name, policies),
  };

  return ({ namespace, spec }: PlannedCache): Chosen => {
    const cache: AnyImageCache = { apiVersion, kind: "ImageCache", metadata: { name: "warm", namespace }, spec };
    const target = targetOf(cache, sources, Date.now());
    const { chosen, closedNames, missedNames } = nodesFor(target, nodes);
    const allClosed = chosen.length === 0 && closedNames.length > 0;
    const { up = [], away = [] } = Object.groupBy(chosen, ({ metadata }) =>
      available.has(metadata.name) ? "up" : "away",
    );
    const infos = up.flatMap(({ status }) => (status?.nodeInfo?.architecture ? [status.nodeInfo] : []));
    return {
      desired: chosen.length,
      nodes: up.map(({ metadata }) => metadata.name),
      unavailable: away.length,
      unavailableNodes: away.map(({ metadata }) => metadata.name),
      ...closedIn({ missedNames }),
      platforms: [...new Set(infos.map(({ operatingSystem, architecture }) => `${operatingSystem}/${architecture}`))],
      problem:
        target.problems[0]?.message ?? (allClosed ? "every node that matches is closed to the namespace" : undefined),
      message: "no node matches",
    };
  };
}

/** A team may not list Nodes. A cache that is suspended asks no node for anything, and its status names them. */
async function askController(client: KubeClient, cache: PlannedCache, signal: AbortSignal): Promise<Chosen> {
  await using temporary = new TemporaryCaches(client);
  const subject = withName({ ...cache, spec: { ...cache.spec, suspend: true } });
  await temporary.create(subject, signal);
  for await (const object of versionsOf(client, subject, signal)) {
    const tally = verdictOn({ ...object, spec: cache.spec } as AnyImageCache, {})?.tally;
    if (tally) return { ...tally, problem: tally.problem ?? tally.failures[0], nodes: tally.working, platforms: [] };
  }
  throw signal.reason;
}

/** Logs in with the pull Secrets, and then with the user's Docker config, which stands in for the nodes' own logins. */
async function lookUpAll(
  client: KubeClient,
  registries: Registries,
  { images, spec: { pullSecrets = [] } }: PlannedCache,
  platforms: readonly string[],
  signal: AbortSignal,
): Promise<Lookup[]> {
  const read = secretReader(client, client.access.namespace);
  const secrets = await Promise.all(pullSecrets.map((secret) => read(secret, signal)));
  const logins = secrets.flatMap((secret) => ("logins" in secret ? secret.logins : []));
  for (const { source } of secrets.filter((secret) => "problem" in secret)) note(`cannot read a login from ${source}`);

  async function lookUp(image: string, platform: string): Promise<Lookup> {
    const reference = parseReference(image);
    try {
      const own = await userCredentials(reference, signal, { warn: note });
      const repository = registries.repository(reference, [...matchCredentials(logins, reference), ...own]);
      const { target, layers } = await repository.resolve(parsePlatform(platform), signal, { asContainerd: true });
      return { image, platform, digest: target.digest, bytes: layers.reduce((total, { size }) => total + size, 0) };
    } catch (error) {
      signal.throwIfAborted();
      return { image, platform, problem: PullError.from(error) };
    }
  }
  async function lookUpImage(image: string): Promise<Lookup[]> {
    if (platforms.length > 0) return Promise.all(platforms.map((platform) => lookUp(image, platform)));
    const tried = [];
    for (const platform of usualPlatforms) {
      const found = await lookUp(image, platform);
      if (!("problem" in found) || found.problem.reason !== "PlatformMismatch") return [found];
      tried.push(found);
    }
    return tried;
  }
  return (await Promise.all(images.map(lookUpImage))).flat();
}

function render({ title }: PlannedCache, chosen: Chosen, lookups: readonly Lookup[]): string[] {
  const { desired, nodes, unavailable, unavailableNodes, closed = 0, closedNodes = [] } = chosen;
  const rows = lookups.map((each) => [
    each.image,
    each.platform,
    ...("problem" in each ? ["", each.problem.reason] : [formatBytes(each.bytes), each.digest]),
  ]);
  const lines = [
    `nodes: ${some(nodes, desired - unavailable) || "none"}`,
    ...(unavailable > 0 ? [`unavailable: ${some(unavailableNodes, unavailable)}`] : []),
    ...(closed > 0 ? [`closed to the namespace: ${some(closedNodes, closed)}`] : []),
    ...formatTable([["IMAGE", "PLATFORM", "SIZE", "DIGEST"], ...rows]),
  ];
  return [printable(title), ...lines.map((line) => `  ${printable(line)}`)];
}
