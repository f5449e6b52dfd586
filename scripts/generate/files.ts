import { kinds } from "../../src/api/v1alpha1/index.ts";
import { chartFiles, chartFolder, renderedChart } from "./chart.ts";
import { customResourceDefinition } from "./crd.ts";
import { flagReference } from "./flags.ts";
import { apiReference } from "./reference.ts";
import { notice, yamlFile } from "./yaml.ts";

const crdFolder = "config/crd";

/** These hold nothing but generated files. */
export const generatedFolders = [crdFolder, chartFolder];

/** The path in the project and the content of each generated file. A later one may be made from those before it. */
export function* generatedFiles(): Generator<[string, string]> {
  for (const kind of kinds)
    yield [`${crdFolder}/${kind.plural}.yaml`, yamlFile("src/api", customResourceDefinition(kind))];
  const kustomization = {
    apiVersion: "kustomize.config.k8s.io/v1beta1",
    kind: "Kustomization",
    resources: kinds.map(({ plural }) => `${plural}.yaml`),
  };
  yield [`${crdFolder}/kustomization.yaml`, yamlFile("src/api", kustomization)];
  yield ["docs/api.md", `<!-- ${notice("src/api")} -->\n\n${apiReference(kinds)}`];
  yield ["docs/flags.md", `<!-- ${notice("src/cli")} -->\n\n${flagReference()}`];
  yield* chartFiles(kinds);
  yield ["config/default/nodeimage.yaml", renderedChart()];
}
