// `nodeimage host token`, which an administrator runs, and `nodeimage host join`, which the host runs.
import { resolve } from "node:path";
import { InvalidArgumentError, type Command } from "commander";
import { readText } from "../files/text.ts";
import { connect, type KubeClient } from "../kube/client.ts";
import { invite, operatorNamespace } from "../kube/join/invite.ts";
import type { Joined } from "../kube/join/join.ts";
import { formatJoinToken, parseJoinToken, type JoinToken } from "../kube/join/token.ts";
import { systemClock, timestamp } from "../time/clock.ts";
import { addClusterFlags, integer, outputOption, type ClusterFlags } from "./flags.ts";
import { nodeName } from "./names.ts";
import { requireLinux } from "./platform.ts";
import { version } from "./version.ts";

interface TokenFlags extends ClusterFlags {
  server?: string;
  ttlSeconds: number;
  besideKubelet?: boolean;
  output: string;
}

interface JoinFlags {
  kubeconfig: string;
  proxyUrl?: string;
  output: string;
}

export function defineToken(command: Command): void {
  addClusterFlags(command)
    .summary("let a host join, and print the command that it runs")
    .description(
      "Gives one node its rights, and makes a bootstrap token that works once, for that node alone. " +
        "Run it as the cluster's administrator. An earlier token for the node ends.",
    )
    .argument("<name>", "the node's name", nodeName)
    .option("--server <url>", "the API server as the host reaches it (default: as you do)", urlOf("https:"))
    .option("--ttl-seconds <seconds>", "how long the token is good for", integer(60, 366 * 86_400), 86_400)
    .option("--beside-kubelet", "the host has a kubelet of this name, which gains the daemon's rights too")
    .addOption(outputOption("text", "json"))
    .action(async (name: string, flags: TokenFlags) => {
      const { kubeconfig, context, ttlSeconds, besideKubelet = false } = flags;
      const client = await connect({ kubeconfig, context, userAgent: `nodeimage-host/${version}` });
      try {
        const [cluster, namespace] = [await clusterForHost(client, flags.server), await operatorNamespace(client)];
        const expiresAt = Date.now() + ttlSeconds * 1000;
        const bootstrapToken = await invite(client, { nodeName: name, expiresAt, besideKubelet });
        const token = formatJoinToken({ cluster, namespace, nodeName: name, bootstrapToken });
        const expires = timestamp(expiresAt);
        if (flags.output === "json") return console.log(JSON.stringify({ nodeName: name, token, expires }, null, 2));
        console.error(`Run this on the host, before ${expires}. Whoever has it can join as ${name}.`);
        console.log(`sudo nodeimage host join ${token}`);
      } finally {
        await client.close();
      }
    });
}

/** Nothing of the administrator's but the API server's address and authority. */
async function clusterForHost(client: KubeClient, server: string | undefined): Promise<JoinToken["cluster"]> {
  const own = client.access.cluster;
  if (own["insecure-skip-tls-verify"] || !own.server.startsWith("https:")) {
    throw new Error("a host must verify the API server, and your kubeconfig does not: give it a certificate-authority");
  }
  const { ca } = (await client.credentials()).tls;
  return {
    server: server ?? own.server,
    "certificate-authority-data": ca && Buffer.from(`${ca}\n`).toString("base64"),
    "tls-server-name": server ? undefined : own["tls-server-name"],
  };
}

export function defineJoin(command: Command): void {
  command
    .summary("get this host its credentials, with a token")
    .description("Makes a key, has the cluster sign it, and writes a kubeconfig whose certificate the agent renews.")
    .argument("<token>", 'what "nodeimage host token" printed, or - to read it from standard input')
    .option("--kubeconfig <file>", "the kubeconfig to write", "/etc/nodeimage/kubeconfig")
    .option("--proxy-url <url>", "a proxy on the way to the API server", urlOf("http:", "https:", "socks5:"))
    .addOption(outputOption("text", "json"))
    .action(async (text: string, { kubeconfig, proxyUrl, output }: JoinFlags) => {
      requireLinux("host join");
      const { join } = await import("../kube/join/join.ts");
      const token = parseJoinToken(text === "-" ? await readText("standard input", process.stdin) : text);
      const onPending = (name: string) =>
        console.error(
          `Waiting for the cluster to sign. If it approves no request: kubectl certificate approve ${name}`,
        );
      const options = { kubeconfig: resolve(kubeconfig), proxyUrl, clock: systemClock, onPending };
      const joined = await join(token, options, new AbortController().signal);
      if (joined.tokenKept) console.error(`Warning: the token works until it expires: ${joined.tokenKept}`);
      console.log(output === "json" ? JSON.stringify(joined, null, 2) : nextSteps(joined));
    });
}

function nextSteps({ nodeName: name, kubeconfig, backup }: Joined): string {
  return [
    `Joined as ${name}. Start the agent, or restart it, with these flags:`,
    `  --node-name ${name} --kubeconfig ${kubeconfig}`,
    ...(backup ? [`The earlier kubeconfig is now ${backup}.`] : []),
  ].join("\n");
}

function urlOf(...protocols: string[]): (text: string) => string {
  return (text) => {
    if (protocols.includes(URL.parse(text)?.protocol ?? "")) return text;
    throw new InvalidArgumentError(`Expected a URL that begins with ${protocols.join("//, ")}//.`);
  };
}
