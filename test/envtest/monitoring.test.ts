// A real Prometheus scrapes the real components, with the chart's relabelings, and runs the chart's queries.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { startCluster } from "../support/cluster.ts";
import { controllerKubeconfig } from "../support/controller.ts";
import { applyImages, daemonKubeconfig, startDaemon } from "../support/daemon.ts";
import { joinHub, reporterKubeconfig } from "../support/fleet.ts";
import { renderChart } from "../support/helm.ts";
import { sampleImage } from "../support/image.ts";
import { applyCache } from "../support/peer-fleet.ts";
import { freePort, run, start } from "../support/process.ts";
import { startRegistry } from "../support/registry.ts";
import { testScope } from "../support/scope.ts";
import { startService } from "../support/service.ts";
import { projectRoot, toolFile } from "../support/tools.ts";
import { until } from "../support/wait.ts";

const scope = testScope();
const dir = scope.tempDir();
const enabled = { enabled: true, labels: { release: "prometheus" } };
const [cluster, registry, objects] = await Promise.all([
  startCluster(scope),
  startRegistry(scope),
  renderChart({
    reporter: { enabled: true, clusterName: "east" },
    remoteNode: { enabled: true, apiServer: { host: "api.test" } },
    monitoring: { podMonitor: enabled, alerts: enabled, dashboard: enabled },
  }),
]);
const find = (wanted) =>
  objects.find(({ kind, metadata }) => kind === wanted && metadata.labels.release === "prometheus");
const monitor = find("PodMonitor").spec;
const alerts = find("PrometheusRule").spec;
const dashboard = JSON.parse(find("ConfigMap").data["nodeimage.json"]);

function save(name, content) {
  writeFileSync(join(dir, name), JSON.stringify(content));
  return join(dir, name);
}

async function startPrometheus(programs) {
  const targets = Object.entries(programs).map(([component, { stderr }]) => ({
    targets: [`127.0.0.1:${/"metricsPort":(\d+)/.exec(stderr)[1]}`],
    labels: {
      __meta_kubernetes_pod_label_app_kubernetes_io_component: component,
      __meta_kubernetes_pod_node_name: "a",
    },
  }));
  const relabelings = monitor.podMetricsEndpoints[0].relabelings.map(({ sourceLabels, targetLabel, ...rest }) => ({
    source_labels: sourceLabels,
    target_label: targetLabel,
    ...rest,
  }));
  const job = { job_name: "pods", scrape_interval: "1s", static_configs: targets, relabel_configs: relabelings };
  const address = `127.0.0.1:${await freePort()}`;
  start(scope, toolFile("deploy/usr/bin/prometheus"), [
    `--config.file=${save("prometheus.json", { scrape_configs: [job] })}`,
    `--storage.tsdb.path=${join(dir, "data")}`,
    `--web.listen-address=${address}`,
  ]);
  return (query) =>
    until(`${query} to give a result`, async () => {
      const answer = await (await fetch(`http://${address}/api/v1/query?${new URLSearchParams({ query })}`)).json();
      assert.ok(answer.data?.result.length > 0, JSON.stringify(answer));
      return answer.data.result;
    });
}

await cluster.api("POST", "/api/v1/nodes", { metadata: { name: "a" } });
await registry.push("app:good", sampleImage("good"));
await applyImages(cluster, "a", { [`${registry.host}/app`]: { tags: [{ tag: "good" }, { tag: "missing" }] } });
await applyCache(cluster, "stalled", { images: [`${registry.host}/app:missing`] });
await cluster.kubectl("apply", "--server-side", "-f", join(projectRoot, "config/rbac/reporter.yaml"));
const toHub = ["--cluster-name", "east", "--hub-kubeconfig", await joinHub(cluster, "east")];
const results = await startPrometheus({
  reporter: await startService(scope, "reporter", await reporterKubeconfig(cluster), toHub),
  daemon: await startDaemon(scope, await daemonKubeconfig(cluster), "a", { flags: ["--peer-address=127.0.0.1:0"] }),
  controller: await startService(scope, "controller", await controllerKubeconfig(cluster)),
});

test("the PodMonitor finds every component's port", () => {
  const workloads = objects.filter(({ kind }) => ["Deployment", "DaemonSet"].includes(kind));
  assert.equal(workloads.length, 4);
  for (const { metadata, spec } of workloads) {
    assert.ok(monitor.namespaceSelector.matchNames.includes(metadata.namespace), metadata.name);
    assert.partialDeepStrictEqual(spec.template.metadata.labels, monitor.selector.matchLabels);
    assert.equal(spec.template.spec.containers[0].ports[0].name, monitor.podMetricsEndpoints[0].port);
  }
});

test("every query of the dashboard gives a result, with the labels that its legend names", async () => {
  await results("nodeimage_downloaded_bytes_total");
  await applyCache(cluster, "later", { images: [await registry.push("app:later", sampleImage("later"))] });
  for (const { expr, legendFormat } of dashboard.panels.flatMap(({ targets }) => targets)) {
    const [{ metric }] = await results(expr.replaceAll("$node", "a").replaceAll(/\$__(rate_interval|range)/g, "1m"));
    for (const [, label] of legendFormat.matchAll(/{{(\w+)}}/g)) assert.ok(metric[label], `${label} of ${expr}`);
  }
});

test("every alert is about series that exist, with the labels that its text names", async () => {
  for (const { expr, annotations } of alerts.groups[0].rules) {
    const named = [...annotations.description.matchAll(/\$labels\.(\w+)/g)].map(([, label]) => label);
    // Nothing has gone wrong here, so any result stands in for a bad one.
    for (const [series] of expr.replace(/result="\w+"/, 'result!=""').matchAll(/\b(nodeimage_\w+|up)\b({.*?})?/g)) {
      const [{ metric }] = await results(series);
      for (const label of named) assert.ok(metric[label], `${label} of ${series}`);
    }
  }
});

test("promtool accepts the alerts, and each fires for its fault and for no other", async () => {
  const healthy = {
    nodeimage_controller_leader: "1x60",
    'up{job="nodeimage-daemon"}': "1x60",
    'nodeimage_images{phase="Failed"}': "0x60",
    'nodeimage_images{phase="Waiting"}': "5x60",
    nodeimage_pulls_in_flight: "3x60",
    'nodeimage_cache_stalled{cache="c"}': "0x60",
    'nodeimage_cache_nodes{cache="c", state="pending"}': "99-1x60",
    'nodeimage_cache_nodes{cache="c", state="succeeded"}': "0+1x60",
    nodeimage_pinned_bytes: "80x60",
    nodeimage_pin_budget_bytes: "100x60",
    nodeimage_reporter_hub_connected: "1x60",
    'nodeimage_status_writes_total{result="failed"}': "2x60",
    'nodeimage_reconciles_total{result="error"}': "2x60",
  };
  const faults = {
    NodeImageNoLeader: { nodeimage_controller_leader: "0x60" },
    NodeImageDaemonDown: { 'up{job="nodeimage-daemon"}': "0x60" },
    NodeImagePullsFailed: { 'nodeimage_images{phase="Failed"}': "1x60" },
    NodeImagePullsStuck: { nodeimage_pulls_in_flight: "0x60" },
    NodeImageCacheStalled: { 'nodeimage_cache_stalled{cache="c"}': "1x60" },
    NodeImageCacheNotAdvancing: { 'nodeimage_cache_nodes{cache="c", state="succeeded"}': "3x60" },
    NodeImagePinBudgetFull: { nodeimage_pinned_bytes: "95x60" },
    NodeImageStatusWritesFailing: { 'nodeimage_status_writes_total{result="failed"}': "0+1x60" },
    NodeImageReconcileErrors: { 'nodeimage_reconciles_total{result="error"}': "0+1x60" },
    NodeImageReporterDisconnected: { nodeimage_reporter_hub_connected: "0x60" },
  };
  assert.deepEqual(
    Object.keys(faults),
    alerts.groups[0].rules.map(({ alert }) => alert),
  );
  const tests = Object.entries(faults).map(([alert, fault]) => ({
    interval: "3m",
    input_series: Object.entries({ ...healthy, ...fault }).map(([series, values]) => ({ series, values })),
    promql_expr_test: [
      {
        expr: 'count by (alertname) (ALERTS{alertstate="firing"})',
        eval_time: "135m",
        exp_samples: [{ labels: `{alertname="${alert}"}`, value: 1 }],
      },
    ],
  }));
  const rules = save("rules.json", alerts);
  const promtool = toolFile("deploy/usr/bin/promtool");
  await run(promtool, ["check", "rules", rules]);
  await run(promtool, ["test", "rules", save("tests.json", { rule_files: [rules], tests })]);
});
