// A container's variables and command line, by Kubernetes' rules.
import { hostAndPort } from "../../net/dial.ts";
import type { PodDependencies } from "../dependency-watcher.ts";
import type { BoundPod } from "../provider.ts";
import { parseQuantity } from "../../kube/quantity.ts";
import type { ImageConfig } from "./image-config.ts";
import { allMembersOf, configError, NotStarted, type Container } from "./spec.ts";

/** What a pod's variables and volumes are made from. */
export interface Sources extends Pick<PodDependencies, "configMaps" | "secrets"> {
  readonly pod: BoundPod;
  /** The node's. */
  readonly address: string;
  /** None until the pod's network is set up. */
  readonly podIPs: readonly string[];
  readonly allocatable: Record<string, string>;
  readonly apiServer: URL;
}

type EnvSource = NonNullable<NonNullable<Container["env"]>[number]["valueFrom"]>;

export const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/** `$(NAME)` stays as it is if there is no such variable, and `$$` is one `$`. */
export function expand(text: string, variables: ReadonlyMap<string, string>): string {
  return text.replace(/\$\$|\$\(([^)]*)\)/g, (whole, name?: string) =>
    name === undefined ? "$" : (variables.get(name) ?? whole),
  );
}

/** Those that the pod sets. Only these can be used in `$(NAME)`: the image's cannot. */
export function podVariables(container: Container, sources: Sources): Map<string, string> {
  // A host without kube-proxy cannot reach the Service's address, so pods get the one that the agent uses.
  const api = hostAndPort(sources.apiServer);
  const variables = new Map([
    ["KUBERNETES_SERVICE_HOST", api.host],
    ["KUBERNETES_SERVICE_PORT", String(api.port)],
    ["KUBERNETES_SERVICE_PORT_HTTPS", String(api.port)],
  ]);
  for (const { prefix = "", configMapRef, secretRef } of container.envFrom ?? []) {
    const data = textData(sources, configMapRef ? "configmap" : "secret", configMapRef ?? secretRef ?? {});
    for (const [key, value] of data ?? []) variables.set(prefix + key, value);
  }
  for (const { name, value = "", valueFrom } of container.env ?? []) {
    const resolved = valueFrom ? valueOf(valueFrom, container, sources) : expand(value, variables);
    if (resolved !== undefined) variables.set(name, resolved);
  }
  const broken = variables.entries().find(([, value]) => value.includes("\0"));
  if (broken) throw configError(`the value of ${broken[0]} has a NUL byte, which no variable can hold`);
  return variables;
}

/** Nothing comes from the agent's own environment. */
export function environmentOf(image: ImageConfig, variables: ReadonlyMap<string, string>, hostname: string) {
  const ofImage = (image.Env ?? []).flatMap((entry): [string, string][] => {
    const at = entry.indexOf("=");
    return at > 0 ? [[entry.slice(0, at), entry.slice(at + 1)]] : [];
  });
  return new Map([["PATH", defaultPath], ...ofImage, ["HOSTNAME", hostname], ...variables]);
}

/** `command` replaces the image's entrypoint and its arguments; `args` replaces only the arguments. */
export function commandOf({ command, args }: Container, image: ImageConfig, variables: ReadonlyMap<string, string>) {
  const [program, rest] = [command, args].map((words) =>
    words?.length ? words.map((word) => expand(word, variables)) : undefined,
  );
  const entrypoint = image.Entrypoint?.join("") ? image.Entrypoint : [];
  const line = program ? [...program, ...(rest ?? [])] : [...entrypoint, ...(rest ?? image.Cmd ?? [])];
  if (line.length === 0) throw new NotStarted("CreateContainerError", "no command specified, in the pod or its image");
  return line;
}

function valueOf(source: EnvSource, container: Container, sources: Sources): string | undefined {
  if (source.fieldRef) return podField(source.fieldRef.fieldPath, sources);
  if (source.resourceFieldRef)
    return resourceField({ containerName: container.name, ...source.resourceFieldRef }, sources);
  const reference = source.configMapKeyRef ?? source.secretKeyRef;
  if (!reference) return undefined;
  const value = textData(sources, source.configMapKeyRef ? "configmap" : "secret", reference)?.get(reference.key);
  if (value !== undefined || reference.optional) return value;
  const kind = source.configMapKeyRef ? "ConfigMap" : "Secret";
  throw configError(
    `couldn't find key ${reference.key} in ${kind} ${sources.pod.metadata.namespace}/${reference.name}`,
  );
}

function textData(sources: Sources, kind: "configmap" | "secret", { name = "", optional = false }) {
  const object = (kind === "secret" ? sources.secrets : sources.configMaps).get(name);
  if (!object && !optional) throw configError(`${kind} "${name}" not found`);
  const decode = (value: string) => (kind === "secret" ? Buffer.from(value, "base64").toString() : value);
  return object && new Map(Object.entries(object.data ?? {}).map(([key, value]) => [key, decode(value)]));
}

export function podField(path: string, { pod: { metadata, spec }, address, podIPs }: Sources): string {
  const [, map, key] = /^metadata\.(labels|annotations)(?:\['(.*)'\])?$/.exec(path) ?? [];
  if (map) {
    const entries = new Map(Object.entries((map === "labels" ? metadata.labels : metadata.annotations) ?? {}));
    if (key !== undefined) return entries.get(key) ?? "";
    return [...entries.keys()]
      .sort()
      .map((name) => `${name}=${JSON.stringify(entries.get(name))}`)
      .join("\n");
  }
  if (/^status\.hostIPs?$/.test(path)) return address;
  if (path === "status.podIP") return podIPs[0] ?? "";
  if (path === "status.podIPs") return podIPs.join(",");
  const value = new Map([
    ["metadata.name", metadata.name],
    ["metadata.namespace", metadata.namespace],
    ["metadata.uid", metadata.uid],
    ["spec.nodeName", spec.nodeName],
    ["spec.serviceAccountName", spec.serviceAccountName ?? ""],
  ]).get(path);
  if (value === undefined) throw configError(`the downward API has no field ${path}`);
  return value;
}

/** A limit that is not set is all that the node has. */
export function resourceField(
  selector: NonNullable<EnvSource["resourceFieldRef"]>,
  { pod, allocatable }: Sources,
): string {
  const member = allMembersOf(pod).find(({ container }) => container.name === selector.containerName);
  if (!member) throw configError(`the pod has no container ${selector.containerName}`);
  const [kind, name = ""] = selector.resource.split(".");
  const { limits, requests } = member.container.resources ?? {};
  const quantity = kind === "limits" ? (limits?.[name] ?? allocatable[name]) : requests?.[name];
  const scale = name === "cpu" ? 1000 : 1;
  const [value = 0, divisor] = [quantity, selector.divisor].map((text) =>
    Math.round((parseQuantity(text ?? "0") ?? 0) * scale),
  );
  return String(Math.ceil(value / (divisor || scale)));
}
