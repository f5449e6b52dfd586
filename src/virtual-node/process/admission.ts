// Refuses a pod that asks for what this node cannot give. None runs with less protection than it asked for.
import { posix } from "node:path";
import type { BoundPod } from "../provider.ts";
import { capabilityName } from "./runtime/capabilities.ts";
import { isAnyAddress, membersOf, securityOf, type Container, type Member, type Volume } from "./spec.ts";
import type { Failure } from "./state.ts";

export type Abilities =
  | { readonly isolation: "sandbox"; readonly limits: readonly string[]; readonly ownNetwork?: boolean }
  /** Everything runs as the agent does. */
  | { readonly isolation: "host"; readonly uid: number; readonly gid: number; readonly groups: readonly number[] };

/** A field, and whether the pod's use of it is refused. */
type Check = readonly [field: string, refused: unknown];

export function refusal(pod: BoundPod, abilities: Abilities): Failure | undefined {
  return refusalOf(pod, membersOf(pod), abilities);
}

/** For a container that is added to a pod that runs, and so fails alone. */
export function ephemeralRefusal(pod: BoundPod, member: Member, abilities: Abilities): Failure | undefined {
  return refusalOf(pod, [member], abilities);
}

function refusalOf(pod: BoundPod, members: Member[], abilities: Abilities): Failure | undefined {
  const list = (checks: Check[]) => checks.flatMap(([field, refused]) => (refused ? [field] : [])).join(", ");
  const never = list([...podChecks(pod), ...members.flatMap(containerChecks)]);
  if (never) return unsupported(`a process node does not support ${never}`);
  const mapped =
    abilities.isolation === "sandbox" && abilities.ownNetwork
      ? ""
      : list(members.flatMap((each) => portChecks(pod, each)));
  if (mapped) return unsupported(`a pod on the node's network cannot have ${mapped}; use a node with [cni]`);
  if (abilities.isolation === "host") {
    const fields = list([
      ...hostPodChecks(pod, abilities),
      ...members.flatMap((each) => hostChecks(pod, each, abilities)),
    ]);
    return fields
      ? unsupported(`host isolation cannot enforce ${fields}; use a node with isolation = "sandbox"`)
      : undefined;
  }
  const limits = list(members.flatMap((member) => limitChecks(member, abilities.limits)));
  return limits ? unsupported(`this node's kernel has no cgroup controller for ${limits}`) : undefined;
}

export const unsupportedReason = "Unsupported";
const unsupported = (message: string): Failure => ({ reason: unsupportedReason, message });

const under = (parent: string, checks: Check[]) =>
  checks.map(([field, refused]): Check => [`${parent}.${field}`, refused]);

/** Every key but the known ones, so that a field which a later Kubernetes adds is not silently ignored. */
function othersThan(known: string, object: object | undefined): Check[] {
  return Object.keys(object ?? {}).map((key) => [key, !known.split(" ").includes(key)]);
}

const commonSecurity = "runAsUser runAsGroup runAsNonRoot seccompProfile appArmorProfile seLinuxOptions windowsOptions";

function profileChecks(security: Container["securityContext"] = {}): Check[] {
  return [
    ["seccompProfile", security.seccompProfile?.type === "Localhost"],
    ["appArmorProfile", (security.appArmorProfile?.type ?? "Unconfined") !== "Unconfined"],
    ["seLinuxOptions", Object.keys(security.seLinuxOptions ?? {}).length > 0],
  ];
}

function podChecks({ metadata, spec }: BoundPod): Check[] {
  const groups = "fsGroup fsGroupChangePolicy supplementalGroups supplementalGroupsPolicy seLinuxChangePolicy";
  return [
    ...Object.entries(metadata.annotations ?? {}).map(([key, value]): Check => [
      `metadata.annotations[${key}]`,
      key.startsWith("container.apparmor.security.beta.kubernetes.io/") && value !== "unconfined",
    ]),
    ...under("spec", [
      ["os", (spec.os?.name ?? "linux") !== "linux"],
      ["runtimeClassName", spec.runtimeClassName],
      ["hostUsers", spec.hostUsers === false],
      ["shareProcessNamespace", spec.shareProcessNamespace],
      ["setHostnameAsFQDN", spec.setHostnameAsFQDN && spec.subdomain],
      ["hostnameOverride", spec.hostnameOverride],
      ["resourceClaims", spec.resourceClaims?.length],
      ["resources.limits", spec.resources?.limits],
      ...under("securityContext", profileChecks(spec.securityContext)),
      ...under("securityContext", othersThan(`${commonSecurity} ${groups}`, spec.securityContext)),
      ...(spec.volumes ?? []).flatMap((volume, at) => under(`volumes[${at}]`, volumeChecks(volume))),
    ]),
  ];
}

function volumeChecks(volume: Volume): Check[] {
  const { medium = "" } = volume.emptyDir ?? {};
  return [
    ...othersThan("name configMap secret projected downwardAPI emptyDir hostPath image", volume),
    ["emptyDir.medium", medium !== "" && medium !== "Memory"],
    ...(volume.projected?.sources ?? []).flatMap((source, at) =>
      under(`projected.sources[${at}]`, othersThan("configMap secret downwardAPI serviceAccountToken", source)),
    ),
  ];
}

function containerChecks({ container, role, field }: Member): Check[] {
  const { securityContext: security, env = [], volumeMounts = [] } = container;
  const own = "capabilities privileged readOnlyRootFilesystem allowPrivilegeEscalation procMount";
  const { add = [], drop = [] } = security?.capabilities ?? {};
  return under(field, [
    ["volumeDevices", container.volumeDevices?.length],
    ["restartPolicyRules", container.restartPolicyRules?.length],
    ["restartPolicy", container.restartPolicy && role !== "sidecar"],
    ...under("securityContext", [
      ...profileChecks(security),
      ...othersThan(`${commonSecurity} ${own}`, security),
      ["procMount", (security?.procMount ?? "Default") !== "Default"],
      ...[...add, ...drop].map((name): Check => [`capabilities (${name})`, !capabilityName(name)]),
    ]),
    // An extended resource, which has a domain, is only a count for the scheduler.
    ...Object.keys(container.resources?.limits ?? {}).map((name): Check => [
      `resources.limits.${name}`,
      !["cpu", "memory", "ephemeral-storage"].includes(name) && !name.includes("/"),
    ]),
    ...env.flatMap(({ valueFrom }, at) =>
      under(`env[${at}].valueFrom`, othersThan("fieldRef resourceFieldRef configMapKeyRef secretKeyRef", valueFrom)),
    ),
    ...volumeMounts.flatMap((mount, at): Check[] => [
      [`volumeMounts[${at}].mountPropagation`, mount.mountPropagation === "Bidirectional"],
      [`volumeMounts[${at}].recursiveReadOnly`, mount.recursiveReadOnly === "Enabled"],
    ]),
  ]);
}

/** With `hostNetwork`, a `hostIP` is only for the scheduler, as it is on a kubelet. */
function portChecks({ spec }: BoundPod, { container, field }: Member): Check[] {
  return (container.ports ?? []).flatMap(({ hostPort, hostIP, containerPort }, at): Check[] => [
    [`${field}.ports[${at}].hostPort`, hostPort && hostPort !== containerPort],
    [`${field}.ports[${at}].hostIP`, !spec.hostNetwork && !isAnyAddress(hostIP)],
  ]);
}

function limitChecks({ container, field }: Member, enforced: readonly string[]): Check[] {
  const { limits } = container.resources ?? {};
  return ["cpu", "memory"].map((name) => [
    `${field}.resources.limits.${name}`,
    limits?.[name] && !enforced.includes(name),
  ]);
}

type Host = Abilities & { isolation: "host" };

function hostPodChecks({ spec }: BoundPod, { groups }: Host): Check[] {
  const { fsGroup, supplementalGroups = [], supplementalGroupsPolicy } = spec.securityContext ?? {};
  return under("spec", [
    ["hostAliases", spec.hostAliases?.length],
    ["dnsConfig", spec.dnsConfig],
    ["securityContext.fsGroup", fsGroup !== undefined && !groups.includes(fsGroup)],
    ["securityContext.supplementalGroups", supplementalGroups.some((group) => !groups.includes(group))],
    ["securityContext.supplementalGroupsPolicy", supplementalGroupsPolicy === "Strict"],
  ]);
}

function hostChecks(pod: BoundPod, member: Member, { uid, gid }: Host): Check[] {
  const { container, field } = member;
  const security = securityOf(pod, container);
  const setting = (key: string, refused: unknown): Check => {
    return [`${key in (container.securityContext ?? {}) ? field : "spec"}.securityContext.${key}`, refused];
  };
  const mounts = container.volumeMounts ?? [];
  const folders = mounts.map(({ mountPath }) => posix.join("/", mountPath, "/"));
  return [
    ...limitChecks(member, []),
    setting("runAsUser", (security.runAsUser ?? uid) !== uid),
    setting("runAsGroup", (security.runAsGroup ?? gid) !== gid),
    setting("runAsNonRoot", security.runAsNonRoot && uid === 0),
    setting("privileged", security.privileged && uid !== 0),
    setting("capabilities", security.capabilities?.add?.length || security.capabilities?.drop?.length),
    setting("readOnlyRootFilesystem", security.readOnlyRootFilesystem),
    setting("allowPrivilegeEscalation", security.allowPrivilegeEscalation === false),
    setting("seccompProfile", security.seccompProfile?.type === "RuntimeDefault"),
    [`${field}.tty`, container.tty],
    ...mounts.flatMap(({ name, readOnly }, at): Check[] => {
      // The other volumes are the pod's own copies, so a write harms nothing else.
      const { hostPath, emptyDir } = pod.spec.volumes?.find((volume) => volume.name === name) ?? {};
      const isNested = folders.some((other, index) => index !== at && folders[at]?.startsWith(other));
      return [
        [`${field}.volumeMounts[${at}].readOnly`, readOnly && (hostPath ?? emptyDir)],
        [`${field}.volumeMounts[${at}].mountPath (it lies within another)`, isNested],
      ];
    }),
  ];
}
