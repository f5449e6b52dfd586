// Decides what a local pod is in the remote cluster.
import type { Pod } from "../../kube/builtin.ts";
import { hostAndPort } from "../../net/dial.ts";
import { allContainers } from "../dependencies.ts";
import type { BoundPod } from "../provider.ts";
import type { TokenSource } from "../tokens.ts";
import { annotations, labels, remoteNamespace, rootCa, tokenSecretName, type Owner } from "./names.ts";

type Spec = BoundPod["spec"];
type Container = Spec["containers"][number];
type Volume = NonNullable<Spec["volumes"]>[number];
type Variable = { name: string; value: string };

export type RemotePod = Pod & { spec: Spec };

export interface Environment {
  /** For each container that does not set the name itself. */
  defaults: Variable[];
  /** For each container, whatever it sets. */
  overrides: Variable[];
}

export interface Translation {
  pod: RemotePod;
  /** By their keys in the pod's token Secret, which also holds the local CA. */
  tokens: Map<string, TokenSource>;
}

/** These name the local cluster's nodes and objects, or are the local control plane's to decide. */
const localFields = [
  "nodeName",
  "nodeSelector",
  "affinity",
  "topologySpreadConstraints",
  "schedulerName",
  "schedulingGates",
  "readinessGates",
  "priority",
  "priorityClassName",
  "preemptionPolicy",
  "overhead",
  "serviceAccount",
  "serviceAccountName",
] as const;

/** The downward API gives a workload its local identity, since it is the local API that it talks to. */
const localFacts: Record<string, string> = {
  "metadata.namespace": annotations.namespace,
  "metadata.uid": annotations.uid,
  "spec.nodeName": annotations.node,
  "spec.serviceAccountName": annotations.serviceAccount,
};

/** Points clients in a pod at the local API server, unless `pods.env` does. */
export function environmentFor(localServer: string, overrides: Variable[]): Environment {
  if (overrides.some(({ name }) => name === "KUBERNETES_SERVICE_HOST")) return { defaults: [], overrides };
  const { host, port } = hostAndPort(new URL(localServer));
  const defaults = [
    { name: "KUBERNETES_SERVICE_HOST", value: host },
    { name: "KUBERNETES_SERVICE_PORT", value: String(port) },
  ];
  return { defaults, overrides };
}

export function translate(local: BoundPod, owner: Owner, environment: Environment): Translation {
  const { name, namespace, uid } = local.metadata;
  const spec = structuredClone(local.spec);
  for (const field of localFields) delete spec[field];
  spec.automountServiceAccountToken = false;
  spec.enableServiceLinks = false;
  // One for every taint, or for a virtual node's, got the pod here. There it would open nodes that are not for it.
  spec.tolerations = spec.tolerations?.filter(
    ({ key }) => key && !/^(virtual-kubelet|node-role\.kubernetes)\.io\//.test(key),
  );
  const tokens = new Map<string, TokenSource>();
  for (const volume of spec.volumes ?? []) adaptVolume(volume, tokenSecretName(uid), tokens);
  for (const container of allContainers(spec)) adaptContainer(container, environment);
  const metadata = {
    name,
    namespace: remoteNamespace(owner.nodeName, namespace),
    labels: { ...local.metadata.labels, [labels.owner]: owner.id },
    annotations: {
      ...local.metadata.annotations,
      [annotations.node]: owner.nodeName,
      [annotations.namespace]: namespace,
      [annotations.uid]: uid,
      [annotations.serviceAccount]: local.spec.serviceAccountName ?? "",
    },
  };
  return { pod: { metadata, spec }, tokens };
}

function adaptVolume({ configMap, downwardAPI, projected }: Volume, secret: string, tokens: Map<string, TokenSource>) {
  renameRootCa(configMap);
  for (const item of downwardAPI?.items ?? []) localizeField(item.fieldRef);
  const sources = projected?.sources ?? [];
  const hasToken = sources.some((source) => source.serviceAccountToken);
  sources.forEach((source, index) => {
    if (source.serviceAccountToken) {
      const { path, ...token } = source.serviceAccountToken;
      const key = `token-${tokens.size}`;
      tokens.set(key, token);
      sources[index] = { secret: { name: secret, items: [{ key, path }] } };
    } else if (hasToken && source.configMap?.name === rootCa.name) {
      const { items = [{ key: rootCa.key, path: rootCa.key }], optional } = source.configMap;
      sources[index] = { secret: { name: secret, items, optional } };
    } else {
      renameRootCa(source.configMap);
      for (const item of source.downwardAPI?.items ?? []) localizeField(item.fieldRef);
    }
  });
}

function adaptContainer(container: Container, { defaults, overrides }: Environment): void {
  const replaced = new Map(overrides.map((variable) => [variable.name, variable]));
  const own: NonNullable<Container["env"]> = (container.env ?? []).map((each) => replaced.get(each.name) ?? each);
  for (const { valueFrom } of own) {
    renameRootCa(valueFrom?.configMapKeyRef);
    localizeField(valueFrom?.fieldRef);
  }
  for (const { configMapRef } of container.envFrom ?? []) renameRootCa(configMapRef);
  const added = new Map([...defaults, ...overrides].map((variable) => [variable.name, variable]));
  for (const { name } of own) added.delete(name);
  // Ours come first, so that the container's own can refer to them.
  container.env = [...added.values(), ...own];
}

function renameRootCa(reference: { name?: string } | undefined): void {
  if (reference?.name === rootCa.name) reference.name = rootCa.copyName;
}

function localizeField(reference: { fieldPath: string } | undefined): void {
  const annotation = reference && localFacts[reference.fieldPath];
  if (annotation) reference.fieldPath = `metadata.annotations['${annotation}']`;
}
