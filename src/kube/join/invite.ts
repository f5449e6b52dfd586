// The administrator's half of joining: the rights of one node, and a bootstrap token that is good for that node alone.
import { randomInt } from "node:crypto";
import { retry } from "../../time/backoff.ts";
import { timestamp } from "../../time/clock.ts";
import { hasStatus } from "../api-error.ts";
import { nodes, rbacGroup, roleBindings, roles, secrets, type RoleBinding } from "../builtin.ts";
import { KubeClient } from "../client.ts";
import type { Resource } from "../resource.ts";
import { actingAs, bootstrapSecret, bootstrapUserPrefix, nodeUser, signingRequests } from "./identity.ts";

export interface Invitation {
  nodeName: string;
  /** In milliseconds since 1970. */
  expiresAt: number;
  /** The node's kubelet has the same name, and so gains the same rights. */
  besideKubelet: boolean;
}

const cluster = { namespaced: false };
const clusterRoles: Resource = { ...roles, ...cluster, kind: "ClusterRole", plural: "clusterroles" };
const clusterRoleBindings: Resource<RoleBinding> = {
  ...roleBindings,
  ...cluster,
  kind: "ClusterRoleBinding",
  plural: "clusterrolebindings",
};

/** Where the daemons' Leases and pull Secrets are, as the installed roles say. */
export async function operatorNamespace(client: KubeClient): Promise<string> {
  const binding = await client.find(clusterRoleBindings, "nodeimage-daemon");
  const namespace = binding?.subjects?.find(({ kind }) => kind === "ServiceAccount")?.namespace;
  if (!namespace) {
    throw new Error("nodeimage is not installed in this cluster: install it, or choose another with --context");
  }
  if (await client.find(clusterRoleBindings, "nodeimage-node")) return namespace;
  throw new Error("this cluster gives hosts no rights: set the chart's features.virtualNodes to true");
}

/** Gives a bootstrap token that the API server is known to accept. An earlier one for this node ends. */
export async function invite(client: KubeClient, { nodeName, expiresAt, besideKubelet }: Invitation): Promise<string> {
  const node = await client.find(nodes, nodeName);
  if (node && node.metadata.labels?.type !== "virtual-kubelet" && !besideKubelet) {
    throw new Error(
      `the Node ${nodeName} is a kubelet's, which would share the daemon's rights: choose another name, or pass --beside-kubelet for a daemon on that machine`,
    );
  }
  const [id, secret] = [randomWord(6), randomWord(16)];
  const token = `${id}.${secret}`;
  const metadata = bootstrapSecret(id);
  await client.create(secrets, {
    metadata,
    type: "bootstrap.kubernetes.io/token",
    stringData: {
      description: `Lets a host join as the node ${nodeName}.`,
      "token-id": id,
      "token-secret": secret,
      expiration: timestamp(expiresAt),
      "usage-bootstrap-authentication": "true",
    },
  });
  try {
    await requireAccepted(client, token);
    await grant(client, nodeName, id);
  } catch (error) {
    await client.delete(secrets, metadata);
    throw error;
  }
  return token;
}

function randomWord(length: number): string {
  return Array.from({ length }, () => randomInt(36).toString(36)).join("");
}

async function requireAccepted(admin: KubeClient, token: string): Promise<void> {
  const client = new KubeClient({ ...admin.access, user: { token } });
  const ask = () => client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", { body: {} });
  try {
    // The API server learns of the Secret through a watch.
    await retry(ask, { backoff: { initialMs: 100, maxMs: 1000 }, attempts: 8 });
  } catch (error) {
    if (!hasStatus(error, 401)) throw error;
    throw new Error("the API server accepts no bootstrap tokens: it must run with --enable-bootstrap-token-auth");
  } finally {
    await client.close();
  }
}

/**
 * The token's user may act as this node, and so ask for its certificate as a renewal. The usual right of a bootstrap
 * token, `nodeclient`, would get a certificate for any node's name.
 */
async function grant(client: KubeClient, nodeName: string, tokenId: string): Promise<void> {
  const metadata = { name: `nodeimage:node:${nodeName}`, labels: { "nodeimage.dev/joined-node": "true" } };
  const apply = (resource: Resource, fields: object) =>
    client.apply(resource, { metadata, ...fields }, { fieldManager: "nodeimage-host", force: true });
  const { as: user, "as-groups": groups } = actingAs(nodeName);
  const earlier = await client.find(clusterRoleBindings, metadata.name);
  await apply(clusterRoles, {
    rules: [
      { apiGroups: [""], resources: ["users"], resourceNames: [user], verbs: ["impersonate"] },
      { apiGroups: [""], resources: ["groups"], resourceNames: groups, verbs: ["impersonate"] },
      {
        apiGroups: ["certificates.k8s.io"],
        resources: [`${signingRequests.plural}/selfnodeclient`],
        verbs: ["create"],
      },
      // The host ends the token when it has used it.
      { apiGroups: [""], resources: ["secrets"], resourceNames: [bootstrapSecret(tokenId).name], verbs: ["delete"] },
    ],
  });
  await apply(clusterRoleBindings, {
    roleRef: { apiGroup: rbacGroup, kind: clusterRoles.kind, name: metadata.name },
    subjects: [nodeUser(nodeName), bootstrapUserPrefix + tokenId].map((name) => ({
      apiGroup: rbacGroup,
      kind: "User",
      name,
    })),
  });
  for (const { name } of earlier?.subjects ?? []) {
    if (!name.startsWith(bootstrapUserPrefix)) continue;
    await client.delete(secrets, bootstrapSecret(name.slice(bootstrapUserPrefix.length)));
  }
}
