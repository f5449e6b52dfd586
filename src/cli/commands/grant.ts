import type { Command } from "commander";
import { hasStatus } from "../../kube/api-error.ts";
import { rbacGroup, roleBindings, roles, secrets, serviceAccounts } from "../../kube/builtin.ts";
import { connect, type KubeClient } from "../../kube/client.ts";
import { nodesGroup } from "../../kube/join/identity.ts";
import { parsePullSecret } from "../../oci/credentials/docker-config.ts";
import { addClusterFlags, repeated, type ClusterFlags } from "../flags.ts";
import { namespaceName, secretName } from "../names.ts";
import { version } from "../version.ts";

interface Flags extends ClusterFlags {
  namespace?: string;
  daemonNamespace: string;
  revoke?: boolean;
}

interface Secret {
  namespace: string;
  name: string;
}

export function define(command: Command): void {
  command
    .description(
      "Lets the daemons read these pull Secrets, and no other, with a Role and a RoleBinding for each. It takes the role admin in their namespace.",
    )
    .argument("<secret...>", "the names of pull Secrets", repeated(secretName))
    .option("-n, --namespace <name>", "the Secrets' namespace (default: the kubeconfig's)", namespaceName)
    .option("--daemon-namespace <name>", "where nodeimage is installed", namespaceName, "nodeimage-system")
    .option("--revoke", "take the right away again");
  addClusterFlags(command).action(async (names: string[], flags: Flags) => {
    const { kubeconfig, context, daemonNamespace } = flags;
    const client = await connect({ kubeconfig, context, userAgent: `nodeimage-grant/${version}` });
    const namespace = flags.namespace ?? client.access.namespace;
    const all = names.map((name) => ({ namespace, name }));
    try {
      if (!flags.revoke) await Promise.all(all.map((secret) => assertPullSecret(client, secret)));
      for (const secret of all) {
        console.log(await (flags.revoke ? revoke(client, secret) : grant(client, secret, daemonNamespace)));
      }
    } catch (error) {
      throw hasStatus(error, 403) ? new Error(`this takes the role admin in ${namespace}: ${error.message}`) : error;
    } finally {
      await client.close();
    }
  });
}

/** Every node will be able to read it, so a mistyped name must not hand out another Secret. */
async function assertPullSecret(client: KubeClient, secret: Secret): Promise<void> {
  const found = await client.find(secrets, secret);
  if (!found) throw new Error(`${titleOf(secret)} does not exist`);
  parsePullSecret(found.data, titleOf(secret));
}

async function grant(client: KubeClient, secret: Secret, daemonNamespace: string): Promise<string> {
  const metadata = grantOf(secret);
  const options = { fieldManager: "nodeimage-grant", force: true };
  const rules = [{ apiGroups: [""], resources: [secrets.plural], resourceNames: [secret.name], verbs: ["get"] }];
  const roleRef = { apiGroup: rbacGroup, kind: roles.kind, name: metadata.name };
  const subjects = [
    { kind: serviceAccounts.kind, namespace: daemonNamespace, name: "nodeimage-daemon" },
    { apiGroup: rbacGroup, kind: "Group", name: nodesGroup },
  ];
  await client.apply(roles, { metadata, rules }, options);
  await client.apply(roleBindings, { metadata, roleRef, subjects }, options);
  return `the daemons of ${daemonNamespace} may read ${titleOf(secret)}`;
}

async function revoke(client: KubeClient, secret: Secret): Promise<string> {
  const deleted = [await client.delete(roleBindings, grantOf(secret)), await client.delete(roles, grantOf(secret))];
  return `${titleOf(secret)} ${deleted.includes(true) ? "is no longer" : "was not"} granted`;
}

function grantOf({ namespace, name }: Secret) {
  return { namespace, name: `nodeimage:pull-secret:${name}` };
}

function titleOf({ namespace, name }: Secret): string {
  return `Secret ${namespace}/${name}`;
}
