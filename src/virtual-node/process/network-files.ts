// A sandboxed container's name, /etc/hosts and /etc/resolv.conf.
import { readFile } from "node:fs/promises";
import { unlessMissing } from "../../linux/missing.ts";
import type { BoundPod } from "../provider.ts";
import type { ProcessConfig } from "./config.ts";

export interface HostNetwork extends Pick<ProcessConfig, "cluster_dns" | "cluster_domain"> {
  /** The pod's. */
  readonly addresses: readonly string[];
  readonly ownNetwork: boolean;
  readonly hostname: string;
  /** The host's own files. */
  readonly hosts: string;
  readonly resolvConf: string;
}

export async function readHostFiles(ownNetwork: boolean): Promise<Pick<HostNetwork, "hosts" | "resolvConf">> {
  const read = (path: string) => unlessMissing(readFile(path, "utf8"));
  const [hosts = "", own = ""] = await Promise.all([read("/etc/hosts"), read("/etc/resolv.conf")]);
  // A pod with its own network cannot reach systemd-resolved's stub, so it gets the servers behind that.
  const needsUpstream = ownNetwork && /^\s*nameserver\s+127\.0\.0\.53\s*$/m.test(own);
  return { hosts, resolvConf: (needsUpstream ? await read("/run/systemd/resolve/resolv.conf") : undefined) ?? own };
}

export function hostnameOf({ metadata, spec }: BoundPod, hostsOwn: string): string {
  return spec.hostNetwork ? hostsOwn : (spec.hostname || metadata.name).slice(0, 63).replace(/[-.]+$/, "");
}

/** The host's entries stay for a pod that is on its network. */
export function hostsFile(pod: BoundPod, host: HostNetwork): string {
  const { subdomain, hostNetwork, hostAliases = [] } = pod.spec;
  const name = hostnameOf(pod, host.hostname);
  const full = subdomain ? [`${name}.${subdomain}.${pod.metadata.namespace}.svc.${host.cluster_domain}`] : [];
  const own = hostNetwork ? [] : host.addresses.map((ip) => ({ ip, hostnames: [...full, name] }));
  const added = [...own, ...hostAliases].map(({ ip, hostnames = [] }) => `${[ip, ...hostnames].join("\t")}\n`);
  const loopback = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback";
  return `${(!host.ownNetwork && host.hosts.trimEnd()) || loopback}\n${added.join("")}`;
}

function wantsClusterDns({ dnsPolicy = "ClusterFirst", hostNetwork }: BoundPod["spec"]): boolean {
  return dnsPolicy === "ClusterFirstWithHostNet" || (dnsPolicy === "ClusterFirst" && !hostNetwork);
}

/** The kubelet's warning, for a pod that wants the cluster's DNS and gets the host's. */
export function missingDnsWarning(
  { metadata, spec }: BoundPod,
  config: Pick<ProcessConfig, "cluster_dns" | "isolation">,
) {
  if (!wantsClusterDns(spec) || (config.cluster_dns.length > 0 && config.isolation === "sandbox")) return undefined;
  const pod = `pod: "${metadata.name}_${metadata.namespace}(${metadata.uid})".`;
  const cause = 'kubelet does not have ClusterDNS IP configured and cannot create Pod using "ClusterFirst" policy.';
  return `${pod} ${cause} Falling back to "Default" policy.`;
}

/** Without `cluster_dns`, every policy but None uses the host's resolvers, as with the kubelet. */
export function resolvConf({ metadata, spec }: BoundPod, host: HostNetwork): string {
  const { dnsPolicy = "ClusterFirst", dnsConfig = {} } = spec;
  const lines = host.resolvConf.split("\n").map((line) => line.trim().split(/\s+/));
  const ofHost = (key: string) =>
    dnsPolicy === "None" ? [] : lines.filter(([first]) => first === key).flatMap((line) => line.slice(1));
  const domain = host.cluster_domain;
  const base =
    wantsClusterDns(spec) && host.cluster_dns.length > 0
      ? {
          servers: host.cluster_dns,
          search: [`${metadata.namespace}.svc.${domain}`, `svc.${domain}`, domain],
          options: ["ndots:5"],
        }
      : { servers: ofHost("nameserver"), search: [], options: ofHost("options") };
  const added = (dnsConfig.options ?? []).map(({ name = "", value }) => (value ? `${name}:${value}` : name));
  const options = new Map([...base.options, ...added].map((option) => [option.split(":")[0], option]));
  return [
    ["search", ...new Set([...base.search, ...ofHost("search"), ...(dnsConfig.searches ?? [])])],
    ...[...new Set([...base.servers, ...(dnsConfig.nameservers ?? [])])].map((server) => ["nameserver", server]),
    ["options", ...options.values()],
  ]
    .filter((line) => line.length > 1)
    .map((line) => `${line.join(" ")}\n`)
    .join("");
}
