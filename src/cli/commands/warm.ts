import type { Command } from "commander";
import { group, imageCacheKind, type Concurrency, type LabelSelector } from "../../api/v1alpha1/index.ts";
import type { Manifest } from "../../files/manifests.ts";
import { hasStatus } from "../../kube/api-error.ts";
import { serviceAccounts } from "../../kube/builtin.ts";
import { connect, type KubeClient } from "../../kube/client.ts";
import { keyOf } from "../../kube/resource.ts";
import { parseReference } from "../../oci/reference.ts";
import { checked, repeated } from "../flags.ts";
import { parseLabelSelector } from "../label-selector.ts";
import { expandFolder, readManifests } from "../manifest-files.ts";
import { namespaceName, secretName } from "../names.ts";
import { version } from "../version.ts";
import type { DryRunFlags } from "../warm/dry-run.ts";
import { addWaitFlags, awaitAll, nodeCount, note, runToVerdict } from "../warm/follow.ts";
import { refuseKustomization } from "../warm/kustomize.ts";
import { planCaches } from "../warm/plan.ts";
import { TemporaryCaches, withName } from "../warm/temporary-caches.ts";
import { findWorkloads, type Found, type Workload } from "../warm/workloads.ts";

interface Flags extends DryRunFlags {
  readonly filename?: string[];
  readonly recursive?: boolean;
  readonly selector?: LabelSelector;
  readonly pullSecret?: string[];
  readonly concurrency?: Concurrency;
  readonly dryRun?: boolean;
}

export function define(command: Command): void {
  command
    .description("Puts images on the nodes before a release, and exits 0 only when they are there.")
    .argument("[image...]", "images for every chosen node", repeated(checked(imageName)))
    .option(
      "-f, --filename <path>",
      "manifests, whose images go where their pods could run: a file, a folder, or - for standard input (repeatable)",
      repeated(String),
    )
    .option("-R, --recursive", "also read the subfolders of -f")
    .option("-l, --selector <labels>", "only nodes with these labels, such as pool=gpu", checked(parseLabelSelector))
    .option(
      "-n, --namespace <name>",
      "work with this namespace's rights and limits; it is also that of manifests that name none",
      namespaceName,
    )
    .option("--pull-secret <name>", "a Secret to log in with for IMAGE (repeatable)", repeated(secretName))
    .option("--concurrency <count>", "nodes that pull at once, such as 10 or 50% (default: as for a cache)", nodeCount)
    .option("--dry-run", "only list the nodes, images and sizes, and check that the images exist")
    .option(
      "--insecure-registry <host>",
      "for --dry-run, allow plain HTTP or any certificate (repeatable)",
      repeated(String),
    )
    .option(
      "--registry-ca <file>",
      "for --dry-run, also trust these certificate authorities (repeatable)",
      repeated(String),
    );
  addWaitFlags(command).action(async (images: string[], flags: Flags) => {
    if (images.length === 0 && !flags.filename) command.error("error: give images, or manifests with -f");
    if (images.length === 0 && flags.pullSecret) {
      command.error("error: --pull-secret is for IMAGE; manifests bring their own imagePullSecrets");
    }
    const manifests = await readAll(flags);
    const { kubeconfig, context } = flags;
    const client = await connect({ kubeconfig, context, userAgent: `nodeimage-warm/${version}` });
    await runToVerdict(flags, (signal) => warm(client, images, manifests, flags, signal));
    await client.close();
  });
}

async function warm(client: KubeClient, images: string[], manifests: Manifest[], flags: Flags, signal: AbortSignal) {
  const namespace = flags.namespace ?? client.access.namespace;
  const found = findWorkloads(manifests, namespace);
  // An empty input is what a failed `helm template` leaves in a pipe.
  if (flags.filename && found.workloads.length === 0) {
    throw new Error(
      `found no pod template with an image in ${flags.filename.join(", ").replace(/^-$/, "standard input")}`,
    );
  }
  // A tag that is named outright may just have been pushed again.
  const always = images.filter((image) => !image.includes("@"));
  const secretNames = flags.pullSecret ?? [];
  const named = { namespace, always, secretNames, serviceAccountName: "default", placement: undefined };
  found.workloads.push(...images.map((image) => ({ ...named, title: image, images: [image] })));

  const namespaced = flags.namespace !== undefined || !(await mayCreateImageCaches(client, signal));
  const planned = planCaches(await withAccountSecrets(client, found, signal), { ...flags, namespaced });
  if (flags.dryRun) return (await import("../warm/dry-run.ts")).dryRun(client, planned, flags, signal);

  await using caches = new TemporaryCaches(client);
  return await awaitAll(client, planned.map(withName), flags, signal, (cache, done) =>
    caches.createIfRoom(cache, done, signal),
  );
}

async function readAll({ filename = [], recursive = false }: Flags): Promise<Manifest[]> {
  const manifests = [];
  for (const path of new Set(filename)) {
    const { files, skipped } = await expandFolder(path, recursive);
    if (skipped.length > 0) note(`leaving out ${skipped.join(", ")}; -R reads subfolders`);
    for (const file of files) {
      // Charts often repeat a key, and kubectl takes the last.
      const read = await readManifests(file, { uniqueKeys: false });
      refuseKustomization(file, read);
      manifests.push(read);
    }
  }
  return manifests.flat();
}

/** A pod that names no pull Secret gets its service account's. An account among the manifests is about to be applied. */
async function withAccountSecrets(client: KubeClient, { workloads, accounts }: Found, signal: AbortSignal) {
  async function secretsOf(key: string): Promise<string[]> {
    try {
      const account = await client.find(serviceAccounts, key, { signal });
      return account?.imagePullSecrets?.flatMap(({ name }) => name || []) ?? [];
    } catch (error) {
      if (!hasStatus(error, 403)) throw error;
      note(`going on without the pull Secrets of the service account ${key}, which you may not get`);
      return [];
    }
  }
  const result: Workload[] = [];
  for (const workload of workloads) {
    const key = keyOf({ namespace: workload.namespace, name: workload.serviceAccountName });
    const hasOwn = workload.secretNames.length > 0;
    if (!hasOwn && !accounts.has(key)) accounts.set(key, await secretsOf(key));
    result.push(hasOwn ? workload : { ...workload, secretNames: accounts.get(key) ?? [] });
  }
  return result;
}

async function mayCreateImageCaches(client: KubeClient, signal: AbortSignal): Promise<boolean> {
  const spec = { resourceAttributes: { group, resource: imageCacheKind.plural, verb: "create" } };
  const path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
  return (await client.request<{ status: { allowed: boolean } }>("POST", path, { body: { spec }, signal })).status
    .allowed;
}

function imageName(text: string): string {
  if (/\.(ya?ml|json)$/.test(text) && !/[:@]/.test(text)) throw new Error("Manifests go after -f");
  parseReference(text);
  return text;
}
