import { stringify } from "yaml";
import { kinds } from "../../src/api/v1alpha1/index.ts";
import { customResourceDefinition } from "./crd.ts";
import { apiReference } from "./reference.ts";

/** It holds nothing but generated files. */
export const crdFolder = "config/crd";

const notice = 'Generated from src/api by "make generate". Do not edit.';

/** The content of each generated file, by its path in the project. */
export function generatedFiles(): Map<string, string> {
  const kustomization = {
    apiVersion: "kustomize.config.k8s.io/v1beta1",
    kind: "Kustomization",
    resources: kinds.map(({ plural }) => `${plural}.yaml`),
  };
  return new Map([
    ...kinds.map((kind) => [`${crdFolder}/${kind.plural}.yaml`, yaml(customResourceDefinition(kind))] as const),
    [`${crdFolder}/kustomization.yaml`, yaml(kustomization)],
    ["docs/api.md", `<!-- ${notice} -->\n\n${apiReference(kinds)}`],
  ]);
}

// Kubernetes reads YAML 1.1, where more words than "true" and "false" need quotes.
function yaml(value: unknown): string {
  return `# ${notice}\n${stringify(value, { version: "1.1", aliasDuplicateObjects: false, lineWidth: 0 })}`;
}
