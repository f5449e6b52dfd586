// A sandboxed container's name, /etc/hosts and /etc/resolv.conf.
import type { BoundPod } from "../provider.ts";
import type { ProcessConfig } from "./config.ts";

export interface HostNetwork extends Pick<ProcessConfig, "cluster_dns" | "cluster_domain"> {
  readonly address: string;
  readonly hostname: string;
  /** The host's own files. */
  readonly hosts: string;
  readonly resolvConf: string;
}

export function hostnameOf({ metadata, spec }: BoundPod, hostsOwn: string): string {
  return spec.hostNetwork ? hostsOwn : (spec.hostname || metadata.name).slice(0, 63).replace(/[-.]+$/, "");
}

/** The host's entries stay, since the pod is on its network. */
export function hostsFile(pod: BoundPod, host: HostNetwork): string {
  const { subdomain, hostNetwork, hostAliases = [] } = pod.spec;
  const name = hostnameOf(pod, host.hostname);
  const full = subdomain ? [`${name}.${subdomain}.${pod.metadata.namespace}.svc.${host.cluster_domain}`] : [];
  const own = hostNetwork ? [] : [{ ip: host.address, hostnames: [...full, name] }];
  const added = [...own, ...hostAliases].map(({ ip, hostnames = [] }) => `${[ip, ...hostnames].join("\t")}\n`);
  return `${host.hosts.trimEnd() || "127.0.0.1\tlocalhost"}\n${added.join("")}`;
}

/** Without `cluster_dns`, every policy but None uses the host's resolvers, as with the kubelet. */
export function resolvConf({ metadata, spec }: BoundPod, host: HostNetwork): string {
  const { dnsPolicy = "ClusterFirst", dnsConfig = {} } = spec;
  const lines = host.resolvConf.split("\n").map((line) => line.trim().split(/\s+/));
  const ofHost = (key: string) =>
    dnsPolicy === "None" ? [] : lines.filter(([first]) => first === key).flatMap((line) => line.slice(1));
  const wantsCluster = dnsPolicy === "ClusterFirstWithHostNet" || (dnsPolicy === "ClusterFirst" && !spec.hostNetwork);
  const domain = host.cluster_domain;
  const base =
    wantsCluster && host.cluster_dns.length > 0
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
