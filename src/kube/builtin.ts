// The kinds that Kubernetes itself defines.
import type {
  CoreV1Event,
  V1ConfigMap,
  V1DaemonSet,
  V1Deployment,
  V1Lease,
  V1Namespace,
  V1Node,
  V1Pod,
  V1ResourceQuota,
  V1RoleBinding,
  V1Secret,
  V1Service,
  V1ServiceAccount,
  V1StatefulSet,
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
export type DaemonSet = Builtin<V1DaemonSet>;
export type Deployment = Builtin<V1Deployment>;
export type Event = Builtin<CoreV1Event>;
export type Lease = Builtin<V1Lease>;
export type Namespace = Builtin<V1Namespace>;
export type Node = Builtin<V1Node>;
export type Pod = Builtin<V1Pod>;
export type ResourceQuota = Builtin<V1ResourceQuota>;
export type RoleBinding = Builtin<V1RoleBinding>;
export type Secret = Builtin<V1Secret>;
export type Service = Builtin<V1Service>;
export type ServiceAccount = Builtin<V1ServiceAccount>;
export type StatefulSet = Builtin<V1StatefulSet>;

const core = (kind: string, plural: string) => ({ apiVersion: "v1", kind, plural, namespaced: true });

export const configMaps: Resource<ConfigMap> = core("ConfigMap", "configmaps");
export const events: Resource<Event> = core("Event", "events");
export const leases: Resource<Lease> = { ...core("Lease", "leases"), apiVersion: "coordination.k8s.io/v1" };
export const limitRanges: Resource = core("LimitRange", "limitranges");
export const namespaces: Resource<Namespace> = { ...core("Namespace", "namespaces"), namespaced: false };
export const nodes: Resource<Node> = { ...core("Node", "nodes"), namespaced: false };
export const persistentVolumeClaims: Resource = core("PersistentVolumeClaim", "persistentvolumeclaims");
export const pods: Resource<Pod> = core("Pod", "pods");
export const resourceQuotas: Resource<ResourceQuota> = core("ResourceQuota", "resourcequotas");
export const secrets: Resource<Secret> = core("Secret", "secrets");
export const services: Resource<Service> = core("Service", "services");
export const serviceAccounts: Resource<ServiceAccount> = core("ServiceAccount", "serviceaccounts");

const apps = (kind: string, plural: string) => ({ ...core(kind, plural), apiVersion: "apps/v1" });

export const daemonSets: Resource<DaemonSet> = apps("DaemonSet", "daemonsets");
export const deployments: Resource<Deployment> = apps("Deployment", "deployments");
export const statefulSets: Resource<StatefulSet> = apps("StatefulSet", "statefulsets");

export const networkPolicies: Resource = {
  ...core("NetworkPolicy", "networkpolicies"),
  apiVersion: "networking.k8s.io/v1",
};

export const rbacGroup = "rbac.authorization.k8s.io";
const rbac = (kind: string, plural: string) => ({ ...core(kind, plural), apiVersion: `${rbacGroup}/v1` });

export const roles: Resource = rbac("Role", "roles");
export const roleBindings: Resource<RoleBinding> = rbac("RoleBinding", "rolebindings");
export const clusterRoleBindings: Resource<RoleBinding> = {
  ...rbac("ClusterRoleBinding", "clusterrolebindings"),
  namespaced: false,
};
