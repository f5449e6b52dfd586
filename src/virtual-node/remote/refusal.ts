// Decides whether a pod may run in the remote cluster. Each answer names the field.
import { dependenciesOf } from "../dependencies.ts";
import type { BoundPod } from "../provider.ts";
import type { RemoteConfig } from "./config.ts";
import { rootCa, tokenSecretName } from "./names.ts";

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

const ordinarySeLinuxTypes = new Set(["", "container_t", "container_init_t", "container_kvm_t", "container_engine_t"]);

const needs = (field: string, key: keyof Rules) =>
  `${field} is refused: the node's configuration does not set pods.${key}`;

/** Ephemeral containers come later, and are judged one by one: see `admitEphemeral`. */
export function podRefusals(spec: Spec, rules: Rules): string[] {
  const refusals = (spec.volumes ?? []).flatMap((volume) => volumeRefusals(volume, rules));
  for (const field of ["hostNetwork", "hostPID", "hostIPC"] as const) {
    if (spec[field] && !rules.allow_host_namespaces) refusals.push(needs(`spec.${field}`, "allow_host_namespaces"));
  }
  refusals.push(...privilegeRefusals("spec", spec.securityContext, rules));
  if (spec.resourceClaims?.length) refusals.push("spec.resourceClaims cannot follow a pod to the remote cluster");
  for (const list of ["initContainers", "containers"] as const) {
    for (const container of spec[list] ?? []) refusals.push(...containerRefusals(list, container, rules));
  }
  return [...refusals, ...nameRefusals({ ...spec, ephemeralContainers: undefined })];
}

/** The pod without the ephemeral containers that may not run, and why each of those may not, by its name. */
export function admitEphemeral(pod: BoundPod, rules: Rules): { admitted: BoundPod; refused: Map<string, string> } {
  const refused = new Map<string, string>();
  for (const container of pod.spec.ephemeralContainers ?? []) {
    const refusals = [
      ...containerRefusals("ephemeralContainers", container, rules),
      ...nameRefusals({ containers: [container] }),
    ];
    if (refusals.length > 0) refused.set(container.name, refusals.join("; "));
  }
  const ephemeralContainers = pod.spec.ephemeralContainers?.filter(({ name }) => !refused.has(name));
  return { admitted: refused.size > 0 ? { ...pod, spec: { ...pod.spec, ephemeralContainers } } : pod, refused };
}

/** In the remote namespace these names are the node's, so such a pod would get, or overwrite, another pod's token. */
function nameRefusals(spec: Spec): string[] {
  return dependenciesOf(spec)
    .filter(({ kind, name }) => (kind === "Secret" ? name.startsWith(tokenSecretName("")) : name === rootCa.copyName))
    .map(({ kind, name }) => `${kind} "${name}" is refused: the node uses that name in the remote cluster`);
}

/** A pod's context has some of a container's fields, and sets them for every container. */
function privilegeRefusals(path: string, context: Container["securityContext"] = {}, rules: Rules): string[] {
  const { privileged, capabilities, procMount, seccompProfile, appArmorProfile, windowsOptions } = context;
  const { type = "", user, role } = context.seLinuxOptions ?? {};
  const powers = {
    privileged,
    "capabilities.add": capabilities?.add?.some((capability) => !ordinaryCapabilities.has(capability)),
    procMount: procMount === "Unmasked",
    seccompProfile: seccompProfile?.type === "Unconfined",
    appArmorProfile: appArmorProfile?.type === "Unconfined",
    seLinuxOptions: !ordinarySeLinuxTypes.has(type) || Boolean(user) || Boolean(role),
    "windowsOptions.hostProcess": windowsOptions?.hostProcess,
  };
  return Object.entries(powers)
    .filter(([, asked]) => asked && !rules.allow_privileged)
    .map(([field]) => needs(`${path}.securityContext.${field}`, "allow_privileged"));
}

function containerRefusals(list: string, { name, securityContext, ports }: Container, rules: Rules): string[] {
  const path = `spec.${list}[${name}]`;
  const refusals = privilegeRefusals(path, securityContext, rules);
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
