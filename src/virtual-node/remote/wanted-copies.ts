// Decides which ConfigMaps and Secrets a remote pod needs, and what they hold.
import { dependenciesOf, type Dependency } from "../dependencies.ts";
import type { PodDependencies } from "../dependency-watcher.ts";
import type { Content } from "./copies.ts";
import { localUid, rootCa, tokenSecretName } from "./names.ts";
import type { RemotePod } from "./remote-pod.ts";

/** `content` is undefined if the local object does not exist. */
export type WantedCopy = Dependency & { content: Content | undefined };

/** All but the pod's token Secret. */
export function wantedCopies(pod: RemotePod, local: PodDependencies): WantedCopy[] {
  return dependenciesOf(pod.spec).flatMap((dependency): WantedCopy[] => {
    const { kind, name } = dependency;
    if (kind === "ConfigMap") {
      return [{ ...dependency, content: local.configMaps.get(name === rootCa.copyName ? rootCa.name : name) }];
    }
    if (name === tokenSecretName(localUid(pod))) return [];
    const secret = local.secrets.get(name);
    // The remote cluster would delete one of this type, or fill it with a token of its own.
    const type = secret?.type === "kubernetes.io/service-account-token" ? "Opaque" : secret?.type;
    return [{ ...dependency, content: secret && { type, data: secret.data } }];
  });
}

export function tokenSecret(tokens: Iterable<[string, string]>, local: PodDependencies): Content {
  const ca = local.configMaps.get(rootCa.name)?.data ?? {};
  const entries = [...Object.entries(ca), ...tokens];
  return {
    type: "Opaque",
    data: Object.fromEntries(entries.map(([key, text]) => [key, Buffer.from(text).toString("base64")])),
  };
}
