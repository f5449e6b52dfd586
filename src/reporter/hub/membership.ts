// What a hub's administrator does: admit a cluster, and shut it out again.
import {
  edgeClusterKind,
  edgeClusterLabel,
  group,
  reportedObjectKind,
  reporterName,
} from "../../api/v1alpha1/index.ts";
import { isConflict, isNotFound } from "../../kube/api-error.ts";
import {
  leases,
  namespaces,
  rbacGroup,
  resourceQuotas,
  roleBindings,
  roles,
  secrets,
  serviceAccounts,
} from "../../kube/builtin.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { Resource } from "../../kube/resource.ts";
import { retry } from "../../time/backoff.ts";

export interface JoinOptions {
  /** Unset, each of these stays as it is, or gets its default. */
  maxObjects?: number;
  offlineAfterSeconds?: number;
}

export const defaultMaxObjects = 10_000;

const quotaKey = `count/${reportedObjectKind.plural}.${group}`;

/** Makes whatever the cluster lacks in the hub, and returns a token. Tokens of earlier joins keep working. */
export async function join(client: KubeClient, cluster: string, options: JoinOptions): Promise<string> {
  const existing = await findEdgeCluster(client, cluster);
  await claimNamespace(client, cluster);
  const metadata = { namespace: cluster, name: reporterName, labels: { [edgeClusterLabel]: cluster } };
  const apply = (resource: Resource, fields: object) =>
    client.apply(resource, { metadata, ...fields }, { fieldManager: "nodeimage-fleet", force: true });

  const quota = await client.find(resourceQuotas, metadata);
  const maxObjects = options.maxObjects ?? quota?.spec?.hard?.[quotaKey] ?? defaultMaxObjects;
  await apply(resourceQuotas, { spec: { hard: { [quotaKey]: String(maxObjects) } } });
  const offlineAfterSeconds = options.offlineAfterSeconds ?? existing?.spec?.offlineAfterSeconds;
  await apply(edgeClusterKind, { metadata: { ...metadata, name: cluster }, spec: { offlineAfterSeconds } });
  // Made here, because the right to create cannot be confined to one name.
  await apply(leases, {});
  await apply(serviceAccounts, { automountServiceAccountToken: false });
  await apply(roles, {
    rules: [
      {
        apiGroups: [group],
        resources: [reportedObjectKind.plural],
        verbs: ["list", "watch", "create", "update", "delete"],
      },
      { apiGroups: [group], resources: [edgeClusterKind.plural], resourceNames: [cluster], verbs: ["get"] },
      {
        apiGroups: [group],
        resources: [`${edgeClusterKind.plural}/status`],
        resourceNames: [cluster],
        verbs: ["update"],
      },
      {
        apiGroups: ["coordination.k8s.io"],
        resources: [leases.plural],
        resourceNames: [reporterName],
        verbs: ["get", "update"],
      },
    ],
  });
  await apply(roleBindings, {
    roleRef: { apiGroup: rbacGroup, kind: roles.kind, name: reporterName },
    subjects: [{ kind: serviceAccounts.kind, namespace: cluster, name: reporterName }],
  });

  const token = await requestLastingToken(client, cluster);
  if (token) return token;
  const annotations = { "kubernetes.io/service-account.name": reporterName };
  await apply(secrets, { metadata: { ...metadata, annotations }, type: "kubernetes.io/service-account-token" });
  return readTokenSecret(client, cluster);
}

/** Ends every token that the cluster was ever given. Its data stays. */
export async function revoke(client: KubeClient, cluster: string): Promise<void> {
  const namespace = await client.find(namespaces, cluster);
  if (namespace?.metadata.labels?.[edgeClusterLabel] !== cluster) {
    throw new Error(`no cluster named "${cluster}" has joined this hub`);
  }
  // The binding goes first, since the API server remembers a token as valid for some seconds.
  for (const resource of [roleBindings, serviceAccounts, secrets]) {
    await client.delete(resource, { namespace: cluster, name: reporterName });
  }
}

export function explainMissingKinds(error: unknown): never {
  throw isNotFound(error)
    ? new Error("this cluster is no hub: install nodeimage in it, or choose another with --context")
    : error;
}

async function findEdgeCluster(client: KubeClient, cluster: string) {
  const selection = { namespace: cluster, fieldSelector: `metadata.name=${cluster}` };
  return (await client.list(edgeClusterKind, selection).catch(explainMissingKinds))[0];
}

/** Removing a cluster means deleting its namespace, so one that holds anything else must never become a cluster's. */
async function claimNamespace(client: KubeClient, cluster: string): Promise<void> {
  const { metadata } = await client
    .create(namespaces, { metadata: { name: cluster, labels: { [edgeClusterLabel]: cluster } } })
    .catch((error: unknown) => (isConflict(error) ? client.get(namespaces, cluster) : Promise.reject(error as Error)));
  if (metadata.labels?.[edgeClusterLabel] !== cluster) {
    throw new Error(`the hub has a namespace "${cluster}" that "fleet join" did not make: choose another name`);
  }
  if (metadata.deletionTimestamp)
    throw new Error(`the namespace "${cluster}" is being deleted: join again when it has gone`);
}

const yearSeconds = 365 * 86_400;

/** A requested token is stored nowhere in the hub. Undefined if the API server cuts its life short, as hosted ones do. */
async function requestLastingToken(client: KubeClient, cluster: string): Promise<string | undefined> {
  const { spec, status } = await client.post<{ spec: { expirationSeconds: number }; status: { token: string } }>(
    serviceAccounts,
    { namespace: cluster, name: reporterName },
    { spec: { expirationSeconds: 100 * yearSeconds } },
    { subresource: "token" },
  );
  return spec.expirationSeconds >= 20 * yearSeconds ? status.token : undefined;
}

/** The controller manager fills such a Secret with a token that never expires. */
function readTokenSecret(client: KubeClient, cluster: string): Promise<string> {
  async function read(): Promise<string> {
    const token = (await client.get(secrets, { namespace: cluster, name: reporterName })).data?.token;
    if (token) return Buffer.from(token, "base64").toString();
    throw new Error(
      `the hub issues only short-lived tokens, and its controller manager has not filled the Secret ${cluster}/${reporterName}`,
    );
  }
  return retry(read, { backoff: { initialMs: 50, maxMs: 1000 }, attempts: 40 });
}
