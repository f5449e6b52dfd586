// Decides whether a pod may run in the remote cluster. Each answer names the field.
import type { BoundPod } from "../provider.ts";
import type { RemoteConfig } from "./config.ts";

type Spec = BoundPod["spec"];
type Container = Spec["containers"][number];
type Rules = Omit<RemoteConfig["pods"], "env">;

/** Any other kind of volume names storage or credentials of the local cluster. */
const portableVolumes = ["name", "configMap", "secret", "projected", "downwardAPI", "emptyDir", "image", "hostPath"];
const portableSources = ["configMap", "secret", "downwardAPI", "serviceAccountToken"];

/** Those that the baseline Pod Security Standard lets a container add. */
const ordinaryCapabilities = new Set(
  "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE SETFCAP SETGID SETPCAP SETUID SYS_CHROOT".split(
    " ",
  ),
);

const needs = (field: string, key: keyof Rules) =>
  `${field} is refused: the node's configuration does not set pods.${key}`;

export function podRefusals(spec: Spec, rules: Rules): string[] {
  const refusals = (spec.volumes ?? []).flatMap((volume) => volumeRefusals(volume, rules));
  for (const field of ["hostNetwork", "hostPID", "hostIPC"] as const) {
    if (spec[field] && !rules.allow_host_namespaces) refusals.push(needs(`spec.${field}`, "allow_host_namespaces"));
  }
  if (spec.securityContext?.windowsOptions?.hostProcess && !rules.allow_privileged) {
    refusals.push(needs("spec.securityContext.windowsOptions.hostProcess", "allow_privileged"));
  }
  if (spec.resourceClaims?.length) refusals.push("spec.resourceClaims cannot follow a pod to the remote cluster");
  for (const list of ["initContainers", "containers"] as const) {
    for (const container of spec[list] ?? []) refusals.push(...containerRefusals(list, container, rules));
  }
  return refusals;
}

export function containerRefusals(list: string, { name, securityContext, ports }: Container, rules: Rules): string[] {
  const path = `spec.${list}[${name}]`;
  const { privileged, capabilities, procMount, windowsOptions } = securityContext ?? {};
  const powers = {
    privileged,
    "capabilities.add": capabilities?.add?.some((capability) => !ordinaryCapabilities.has(capability)),
    procMount: procMount === "Unmasked",
    "windowsOptions.hostProcess": windowsOptions?.hostProcess,
  };
  const refusals = Object.entries(powers)
    .filter(([, asked]) => asked && !rules.allow_privileged)
    .map(([field]) => needs(`${path}.securityContext.${field}`, "allow_privileged"));
  if (ports?.some(({ hostPort }) => hostPort) && !rules.allow_host_namespaces) {
    refusals.push(needs(`${path}.ports.hostPort`, "allow_host_namespaces"));
  }
  return refusals;
}

function volumeRefusals(volume: NonNullable<Spec["volumes"]>[number], rules: Rules): string[] {
  const path = `spec.volumes[${volume.name}]`;
  if (volume.hostPath && !rules.allow_host_path) return [needs(`${path}.hostPath`, "allow_host_path")];
  const sources = (volume.projected?.sources ?? []).flatMap((source) => Object.keys(source));
  const claim = volume.persistentVolumeClaim ? ` "${volume.persistentVolumeClaim.claimName}"` : "";
  return [
    ...Object.keys(volume).filter((kind) => !portableVolumes.includes(kind)),
    ...sources.filter((kind) => !portableSources.includes(kind)).map((kind) => `projected.${kind}`),
  ].map((kind) => `${path}.${kind}${claim} cannot follow a pod to the remote cluster`);
}
