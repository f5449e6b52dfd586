import { InvalidArgumentError, Option, type Command } from "commander";
import { connect } from "../../kube/client.ts";
import { runTogether, type Runnable } from "../../reconcile/run-together.ts";
import type { Sink } from "../../reporter/delivery.ts";
import { HubSink } from "../../reporter/hub/sink.ts";
import { jsonLinesSink, postTo, writeTo } from "../../reporter/json-lines.ts";
import { reportedKinds, type ReportedKind } from "../../reporter/kinds.ts";
import { createReporter } from "../../reporter/reporter.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { integer } from "../flags.ts";
import { clusterName, namespaceName } from "../names.ts";
import { addServiceFlags, runService, type Service, type ServiceFlags } from "../service.ts";
import { version } from "../version.ts";

interface Flags extends ServiceFlags {
  clusterName: string;
  hubKubeconfig?: string;
  jsonLines?: string;
  jsonLinesTokenFile?: string;
  kinds: readonly ReportedKind[];
  namespaces?: string[];
  batchSeconds: number;
  maxEvents: number;
  eventTtlSeconds: number;
}

const component = "nodeimage-reporter";
const kindNames = reportedKinds.map(({ resource }) => resource.plural).join(", ");

export function define(command: Command): void {
  addServiceFlags(command)
    .description(
      "Copies this cluster's nodes, workloads, Events and NodeImages to a hub cluster, to JSON Lines, or both.",
    )
    .requiredOption("--cluster-name <name>", "this cluster's name in the fleet", clusterName)
    .option("--hub-kubeconfig <file>", 'what "nodeimage fleet join" printed for this cluster')
    .option("--json-lines <target>", "write batches to standard output (-), or POST each to this URL")
    .option("--json-lines-token-file <file>", "a bearer token for that URL, read for each request")
    .addOption(
      new Option("--kinds <kinds>", `what to report, of ${kindNames}`)
        .argParser(kindList)
        .default(reportedKinds, "all"),
    )
    .option("--namespaces <names>", "report only these namespaces (default: all)", namespaceList)
    .option("--batch-seconds <seconds>", "how long changes merge before they are sent", integer(1, 3600), 1)
    .option("--max-events <count>", "how many of the newest Events to report", integer(1, 5000), 500)
    .option("--event-ttl-seconds <seconds>", "how long after it was last seen an Event is reported", integer(1), 3600)
    .action((flags: Flags) => {
      const url = checkSinks(flags, command);
      return runService({ component }, flags, (service) => report(flags, url, service));
    });
}

/** Gives the URL to post to, if there is one. Commander's own error for a value would print it, with any secret in it. */
function checkSinks({ hubKubeconfig, jsonLines, jsonLinesTokenFile }: Flags, command: Command): URL | undefined {
  if (!hubKubeconfig && !jsonLines) command.error("error: give --hub-kubeconfig, --json-lines or both");
  if (!jsonLines || jsonLines === "-") {
    if (jsonLinesTokenFile) command.error("error: --json-lines-token-file needs a URL in --json-lines");
    return undefined;
  }
  const url = URL.parse(jsonLines);
  if (!url || !/^https?:$/.test(url.protocol)) command.error("error: --json-lines takes - or an http or https URL");
  if (url.username || url.password)
    command.error("error: --json-lines takes no login in its URL: use --json-lines-token-file");
  return url;
}

async function report(flags: Flags, url: URL | undefined, service: Service): Promise<void> {
  const { clusterName: cluster, hubKubeconfig, jsonLines } = flags;
  const sinks: Sink[] = [];
  const parts: Runnable[] = [];
  if (hubKubeconfig) {
    const connectToHub = () =>
      connect({ kubeconfig: hubKubeconfig, userAgent: `${component}/${version}` }).catch((error: unknown) => {
        throw new Error(`--hub-kubeconfig: ${messageOf(error)}`);
      });
    await connectToHub();
    const hub = new HubSink({ ...service, cluster, edge: service.client, connectToHub, kinds: flags.kinds });
    sinks.push(hub);
    parts.push(hub);
  }
  const outputClosed = new AbortController();
  if (jsonLines) {
    const writeLine = url ? await postTo(url, flags.jsonLinesTokenFile) : writeTo(process.stdout);
    process.stdout.on("error", (error) =>
      outputClosed.abort(new Error(`cannot write to standard output: ${messageOf(error)}`)),
    );
    sinks.push(jsonLinesSink(cluster, writeLine, service.clock));
  }
  parts.push(createReporter({ ...service, ...flags, namespaces: flags.namespaces, sinks }));
  await runTogether(parts, AbortSignal.any([service.signal, outputClosed.signal]));
  outputClosed.signal.throwIfAborted();
}

const itemsOf = (list: string) => list.split(",").map((item) => item.trim());

function namespaceList(list: string, earlier: string[] = []): string[] {
  return [...new Set([...earlier, ...itemsOf(list).map(namespaceName)])];
}

function kindList(list: string, earlier: readonly ReportedKind[]): ReportedKind[] {
  const named = itemsOf(list.toLowerCase()).map((name) => {
    const kind = reportedKinds.find(({ resource }) => [resource.plural, resource.kind.toLowerCase()].includes(name));
    if (kind) return kind;
    throw new InvalidArgumentError(`"${name}" is not one of ${kindNames}.`);
  });
  return [...new Set([...(earlier === reportedKinds ? [] : earlier), ...named])];
}
