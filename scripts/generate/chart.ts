// The chart takes its CRDs from src/api and its roles from config/rbac. config/default is the chart, rendered.
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import type { KindDescriptor } from "../../src/api/v1alpha1/index.ts";
import { projectRoot } from "../project.ts";
import { customResourceDefinition } from "./crd.ts";
import { dashboard } from "./dashboard.ts";
import { userRoles } from "./user-roles.ts";
import { yamlDocuments, yamlFile } from "./yaml.ts";

const chart = "charts/nodeimage";
export const chartFolder = `${chart}/generated`;

/** Deleting a CRD deletes all its objects. Flux follows Helm's annotation. */
const keep = { "helm.sh/resource-policy": "keep", "argocd.argoproj.io/sync-options": "Prune=false,Delete=false" };

export function* chartFiles(kinds: readonly KindDescriptor[]): Generator<[string, string]> {
  for (const kind of kinds) {
    const crd = customResourceDefinition(kind);
    const kept = { ...crd, metadata: { ...crd.metadata, annotations: keep } };
    yield [`${chartFolder}/crds/${kind.plural}.yaml`, yamlFile("src/api", kept)];
  }
  for (const name of readdirSync(join(projectRoot, "config/rbac")).sort()) {
    if (["kustomization.yaml", "namespace.yaml"].includes(name)) continue;
    const objects = yamlDocuments(readFileSync(join(projectRoot, "config/rbac", name), "utf8"));
    yield [`${chartFolder}/rbac/${name}`, yamlFile(`config/rbac/${name}`, objects)];
  }
  yield [`${chartFolder}/rbac/users.yaml`, yamlFile("scripts/generate/user-roles.ts", userRoles(kinds))];
  yield [`${chartFolder}/dashboard.json`, `${JSON.stringify(dashboard(), undefined, 2)}\n`];
}

/** Reads the chart from disk. The image's name is a placeholder, for a kustomization's `images` to replace. */
export function renderedChart(): string {
  return yamlFile(chart, ...installObjects(chart, "--set", "image.repository=nodeimage,crds.install=false"));
}

/** The objects of a chart's folder or archive, after their namespace. */
export function installObjects(source: string, ...flags: string[]): unknown[] {
  const text = helm("template", "nodeimage", source, "--namespace", "nodeimage-system", ...flags);
  return [readFileSync(join(projectRoot, "config/rbac/namespace.yaml"), "utf8"), text].flatMap(yamlDocuments);
}

export function helm(...args: string[]): string {
  const options = { cwd: projectRoot, encoding: "utf8", maxBuffer: Infinity } as const;
  return execFileSync(join(projectRoot, ".tools/lab/bin/helm"), args, options);
}
