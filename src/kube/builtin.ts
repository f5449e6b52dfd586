// The kinds that Kubernetes itself defines.
import type {
  CoreV1Event,
  V1ConfigMap,
  V1Lease,
  V1Node,
  V1Pod,
  V1Secret,
  V1ServiceAccount,
} from "@kubernetes/client-node";
import type { ObjectMeta, Resource } from "./resource.ts";

/** A generated model as it is in JSON, where times are strings. */
export type Json<Model> = Model extends Date
  ? string
  : Model extends object
    ? { [Field in keyof Model]: Json<Model[Field]> }
    : Model;

export type Builtin<Model extends { metadata?: object }> = Omit<Json<Model>, "metadata"> & {
  metadata: ObjectMeta & Json<NonNullable<Model["metadata"]>>;
};

export type ConfigMap = Builtin<V1ConfigMap>;
export type Event = Builtin<CoreV1Event>;
export type Lease = Builtin<V1Lease>;
export type Node = Builtin<V1Node>;
export type Pod = Builtin<V1Pod>;
export type Secret = Builtin<V1Secret>;
export type ServiceAccount = Builtin<V1ServiceAccount>;

const core = (kind: string, plural: string) => ({ apiVersion: "v1", kind, plural, namespaced: true });

export const configMaps: Resource<ConfigMap> = core("ConfigMap", "configmaps");
export const events: Resource<Event> = core("Event", "events");
export const leases: Resource<Lease> = { ...core("Lease", "leases"), apiVersion: "coordination.k8s.io/v1" };
export const nodes: Resource<Node> = { ...core("Node", "nodes"), namespaced: false };
export const pods: Resource<Pod> = core("Pod", "pods");
export const secrets: Resource<Secret> = core("Secret", "secrets");
export const serviceAccounts: Resource<ServiceAccount> = core("ServiceAccount", "serviceaccounts");
