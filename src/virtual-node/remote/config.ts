import * as z from "zod";
import { secretReferenceSchema } from "../../api/v1alpha1/index.ts";
import { duration, nodeTable, readConfigFile } from "../config-file.ts";

const resyncInterval = duration.refine((ms) => ms === 0 || ms >= 1000, 'expected "1s" or more, or "0" for never');

const clusterTable = z.strictObject({
  kubeconfig_path: z.string().default(""),
  resync_interval: resyncInterval.optional(),
  // The chart of actual-kubelets, whose files work here, writes this name.
  resync_period: resyncInterval.optional(),
});

const clusterOf = (table: z.output<typeof clusterTable>) => ({
  /** Undefined for the cluster in which the agent runs. */
  kubeconfig: table.kubeconfig_path || undefined,
  /** 0 for never. */
  resyncMs: table.resync_interval ?? table.resync_period ?? 600_000,
});

const namespaceName = secretReferenceSchema.shape.namespace.unwrap().min(1);

const variable = z.strictObject({
  name: z.string().regex(/^[ -<>-~]+$/, "expected a name in printable ASCII, without ="),
  value: z.string().default(""),
});

const configSchema = z.strictObject({
  local: clusterTable.prefault({}).transform(clusterOf),
  remote: clusterTable
    .extend({ token_secret: z.strictObject({ ...secretReferenceSchema.shape, namespace: namespaceName }).optional() })
    .prefault({})
    .transform(({ token_secret: tokenSecret, ...table }) => ({
      ...clusterOf(table),
      ...(tokenSecret && { tokenSecret }),
    })),
  pods: z
    .strictObject({
      env: z.array(variable).default([]),
      allow_privileged: z.boolean().default(false),
      allow_host_path: z.boolean().default(false),
      allow_host_namespaces: z.boolean().default(false),
    })
    .prefault({}),
  pre_pull: z
    .strictObject({
      node_selector: z.record(z.string(), z.string()).optional(),
      pull_secrets: z.array(z.strictObject(secretReferenceSchema.shape)).max(16).optional(),
      daemon_namespace: namespaceName.optional(),
    })
    .prefault({}),
  node: nodeTable,
});

export type RemoteConfig = z.output<typeof configSchema>;

export function readRemoteConfig(path: string | undefined): Promise<RemoteConfig> {
  return readConfigFile(path, configSchema);
}
