import { Argument, InvalidArgumentError, type Command } from "commander";
import { stringify } from "yaml";
import { offlineAfterSecondsLimits } from "../../api/v1alpha1/index.ts";
import { connect, type KubeClient } from "../../kube/client.ts";
import { parseReference } from "../../oci/reference.ts";
import { defaultMaxObjects, join, revoke, type JoinOptions } from "../../reporter/hub/membership.ts";
import { createLogger, messageOf, type LogLevel } from "../../telemetry/logger.ts";
import { exitWhenOutputCloses } from "../closed-output.ts";
import { addClusterFlags, integer, logLevelOption, outputOption, type ClusterFlags } from "../flags.ts";
import { get, subjectName, subjects, type GetOptions } from "../fleet/get.ts";
import { clusterName, namespaceName } from "../names.ts";
import { refuseBadSelector } from "../selector.ts";
import { version } from "../version.ts";

interface HubFlags extends ClusterFlags {
  logLevel: LogLevel;
}

interface JoinFlags extends HubFlags, JoinOptions {
  server?: string;
  output: "yaml" | "json";
}

export function define(fleet: Command): void {
  const subcommand = (name: string) => addClusterFlags(fleet.command(name)).addOption(logLevelOption());
  const { least, most, default: usual } = offlineAfterSecondsLimits;
  fleet.description("Admits clusters to a hub, and reads what they report. Run it against the hub.");

  subcommand("join")
    .summary("admit a cluster, and print its kubeconfig")
    .description(
      "Makes a namespace for the cluster, with a quota and an identity that is confined to it, and prints that " +
        "identity's kubeconfig. Joining again repairs what is missing and keeps earlier kubeconfigs valid.",
    )
    .argument("<name>", "the cluster's name", clusterName)
    .option("--server <url>", "the hub's address as the cluster reaches it (default: the one that you use)", httpsUrl)
    .option("--max-objects <count>", `the cluster's quota (default: ${defaultMaxObjects}, or as it is)`, integer(1))
    .option(
      "--offline-after-seconds <seconds>",
      `the silence after which it is Offline (default: ${usual}, or as it is)`,
      integer(least, most),
    )
    .addOption(outputOption("yaml", "json"))
    .action((name: string, flags: JoinFlags) =>
      withHub(flags, async (client) => {
        const config = await kubeconfigFor(client, name, await join(client, name, flags), flags.server);
        process.stdout.write(
          flags.output === "json"
            ? `${JSON.stringify(config, null, 2)}\n`
            : stringify(config, { version: "1.1", lineWidth: 0 }),
        );
      }),
    );

  subcommand("revoke")
    .summary("end a cluster's credentials")
    .description("Ends every kubeconfig that the cluster was given. Its data stays until you delete its namespace.")
    .argument("<name>", "the cluster's name", clusterName)
    .action((name: string, flags: HubFlags) =>
      withHub(flags, async (client) => {
        await revoke(client, name);
        console.log(`Revoked ${name}. To remove its data too: kubectl delete namespace ${name}`);
      }),
    );

  subcommand("get")
    .summary("print a table across clusters")
    .description("Prints what the clusters have reported, as one table. It reads only the hub.")
    .addArgument(new Argument("<what>", "what to list").choices(subjects).argParser(subjectName))
    .argument("[name]", "only the objects of this name, or only this image or repository")
    .option("--cluster <names>", "only these clusters, with commas between them", clusterList)
    .option("-n, --namespace <name>", "only this namespace of each cluster (default: all)", namespaceName)
    .option("-l, --selector <labels>", "only objects with these labels; for images, only such nodes")
    .addOption(outputOption("text", "wide", "json"))
    .action(async (subject: string, name: string | undefined, flags: HubFlags & GetOptions, command: Command) => {
      if (subject === "images" && name !== undefined) checkImageName(command, name);
      await withHub(flags, async (client) => {
        const { lines, notes } = await get(client, subject, { ...flags, name }, Date.now());
        exitWhenOutputCloses();
        process.stdout.write(lines.map((line) => `${line}\n`).join(""));
        for (const note of notes) console.error(note);
      }).catch((error: unknown) => {
        refuseBadSelector(command, flags.selector, error);
        throw error;
      });
    });
}

function checkImageName(command: Command, name: string): void {
  try {
    parseReference(name);
  } catch (error) {
    command.error(`error: ${messageOf(error)}`);
  }
}

async function withHub(flags: HubFlags, action: (client: KubeClient) => Promise<void>): Promise<void> {
  const { kubeconfig, context, logLevel } = flags;
  const client = await connect({ kubeconfig, context, userAgent: `nodeimage-fleet/${version}` });
  createLogger(logLevel).debug({ host: new URL(client.access.cluster.server).host }, "using this hub");
  await action(client).finally(() => client.close());
}

/** It refers to no file, and has nothing of the administrator's but the hub's address and authority. */
async function kubeconfigFor(client: KubeClient, cluster: string, token: string, server: string | undefined) {
  const own = client.access.cluster;
  const { ca } = (await client.credentials()).tls;
  const insecure = own["insecure-skip-tls-verify"] || undefined;
  if (insecure)
    console.error("Warning: your kubeconfig does not verify the hub's certificate, so this one will not either.");
  const hub = {
    server: server ?? own.server,
    "certificate-authority-data": ca && Buffer.from(`${ca}\n`).toString("base64"),
    "tls-server-name": server ? undefined : own["tls-server-name"],
    "insecure-skip-tls-verify": insecure,
  };
  return {
    apiVersion: "v1",
    kind: "Config",
    clusters: [{ name: "hub", cluster: hub }],
    users: [{ name: cluster, user: { token } }],
    contexts: [{ name: "hub", context: { cluster: "hub", user: cluster, namespace: cluster } }],
    "current-context": "hub",
  };
}

function httpsUrl(text: string): string {
  if (URL.parse(text)?.protocol === "https:") return text;
  throw new InvalidArgumentError("Expected a URL such as https://hub.example.com:6443.");
}

function clusterList(list: string, earlier: string[] = []): string[] {
  return [...new Set([...earlier, ...list.split(",").map((name) => clusterName(name.trim()))])];
}
