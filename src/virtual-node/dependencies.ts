import type { BoundPod } from "./provider.ts";

/** A ConfigMap or Secret, in the pod's namespace, that a pod refers to. */
export interface Dependency {
  kind: "ConfigMap" | "Secret";
  name: string;
  optional: boolean;
}

/** Each dependency once, and required if any use of it is. As with the kubelet, a pull secret is optional. */
export function dependenciesOf(spec: BoundPod["spec"]): Dependency[] {
  const found = new Map<string, Dependency>();
  const add = (kind: Dependency["kind"], { name, optional = false }: { name?: string; optional?: boolean } = {}) => {
    if (!name) return;
    const key = `${kind}/${name}`;
    found.set(key, { kind, name, optional: optional && (found.get(key)?.optional ?? true) });
  };
  for (const { configMap, secret, projected } of spec.volumes ?? []) {
    add("ConfigMap", configMap);
    add("Secret", { name: secret?.secretName, optional: secret?.optional });
    for (const source of projected?.sources ?? []) {
      add("ConfigMap", source.configMap);
      add("Secret", source.secret);
    }
  }
  for (const { env = [], envFrom = [] } of allContainers(spec)) {
    for (const { valueFrom } of env) {
      add("ConfigMap", valueFrom?.configMapKeyRef);
      add("Secret", valueFrom?.secretKeyRef);
    }
    for (const { configMapRef, secretRef } of envFrom) {
      add("ConfigMap", configMapRef);
      add("Secret", secretRef);
    }
  }
  for (const { name } of spec.imagePullSecrets ?? []) add("Secret", { name, optional: true });
  return [...found.values()];
}

export function allContainers(spec: BoundPod["spec"]): BoundPod["spec"]["containers"] {
  return [...(spec.initContainers ?? []), ...spec.containers, ...(spec.ephemeralContainers ?? [])];
}
