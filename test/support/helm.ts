import { join } from "node:path";
import { yamlDocuments } from "../../scripts/generate/yaml.ts";
import { run } from "./process.ts";
import { projectRoot } from "./tools.ts";

export const chart = join(projectRoot, "charts/nodeimage");

/** Runs Helm as the cluster's administrator. A last argument of options may give `input`. */
export function helm(cluster, ...args) {
  const options = typeof args.at(-1) === "object" ? args.pop() : {};
  const home = { HELM_CACHE_HOME: cluster.dir, HELM_CONFIG_HOME: cluster.dir, HELM_DATA_HOME: cluster.dir };
  const env = { ...home, KUBECONFIG: cluster.kubeconfig, KUBECACHEDIR: join(cluster.dir, "kubectl") };
  return run("helm", args, { ...options, env });
}

const withImage = (values) => JSON.stringify({ image: { repository: "registry.test/nodeimage" }, ...values });

/** Installs or upgrades the release. Start the cluster with `crds: false`, since the chart brings them. */
export function installChart(
  cluster,
  values = {},
  { namespace = "nodeimage-system", source = chart, flags = [] } = {},
) {
  const release = ["nodeimage", source, "--namespace", namespace, "--create-namespace"];
  return helm(cluster, "upgrade", "--install", ...release, "--values", "-", ...flags, { input: withImage(values) });
}

/** The chart's objects, with no cluster. `values` may be the text of a values file. */
export async function renderChart(values = {}, { namespace = "nodeimage-system" } = {}) {
  const input = typeof values === "string" ? values : withImage(values);
  const args = ["template", "nodeimage", chart, "--namespace", namespace, "--values", "-"];
  return yamlDocuments(await run("helm", args, { input }));
}
