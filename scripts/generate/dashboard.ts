// The chart's Grafana dashboard.

const onNodes = 'node=~"$node"';
const rate = (series: string) => `rate(${series}[$__rate_interval])`;
const quantile = (share: number, by: string, buckets: string) =>
  `histogram_quantile(${share}, sum by (${by}) (${rate(buckets)}))`;

const downloaded = (source: string) =>
  `sum(increase(nodeimage_downloaded_bytes_total{source=~"${source}", ${onNodes}}[$__range]))`;

/** Over the time range or at its end, above the graphs: a title, Grafana's unit, and a query. */
const figures: [string, string, string][] = [
  ["Downloaded from registries", "decbytes", downloaded("registry")],
  ["Saved by peers", "decbytes", downloaded("peers")],
  ["Share from peers", "percentunit", `${downloaded("peers")} / (${downloaded(".+")} > 0)`],
  ["Stalled caches", "short", "sum(max by (cache) (nodeimage_cache_stalled)) or vector(0)"],
];

/** A title, Grafana's unit, and a query for each legend. */
const panels: [string, string, Record<string, string>][] = [
  [
    "Nodes that have each cache",
    "percentunit",
    {
      "{{cache}}":
        'sum by (cache) (nodeimage_cache_nodes{state="succeeded"}) / (sum by (cache) (nodeimage_cache_nodes) > 0)',
    },
  ],
  [
    "Nodes that lack a cache, by state",
    "short",
    { "{{cache}}: {{state}}": 'max by (cache, state) (nodeimage_cache_nodes{state!="succeeded"}) > 0' },
  ],
  [
    "Downloads by source",
    "Bps",
    { "{{source}}": `sum by (source) (${rate(`nodeimage_downloaded_bytes_total{${onNodes}}`)})` },
  ],
  [
    "Nodes that send the most to peers",
    "Bps",
    { "{{node}}": `topk(10, sum by (node) (${rate(`nodeimage_peer_sent_bytes_total{${onNodes}}`)}))` },
  ],
  [
    "Disk taken by our images",
    "decbytes",
    {
      all: `sum(nodeimage_image_disk_bytes{${onNodes}})`,
      "pinned or private": `sum(nodeimage_pinned_bytes{${onNodes}})`,
    },
  ],
  [
    "Fullest pin budgets",
    "percentunit",
    { "{{node}}": `topk(10, nodeimage_pinned_bytes{${onNodes}} / clamp_min(nodeimage_pin_budget_bytes, 1))` },
  ],
  ["Images by phase", "short", { "{{phase}}": `sum by (phase) (nodeimage_images{${onNodes}})` }],
  [
    "Nodes with the most failed images",
    "short",
    { "{{node}}": `topk(10, nodeimage_images{phase="Failed", ${onNodes}} > 0)` },
  ],
  [
    "Pulls by result",
    "ops",
    { "{{result}}: {{reason}}": `sum by (result, reason) (${rate(`nodeimage_pulls_total{${onNodes}}`)})` },
  ],
  [
    "Time to pull",
    "s",
    {
      median: quantile(0.5, "le", `nodeimage_pull_duration_seconds_bucket{result="succeeded", ${onNodes}}`),
      "95th percentile": quantile(0.95, "le", `nodeimage_pull_duration_seconds_bucket{result="succeeded", ${onNodes}}`),
    },
  ],
  ["Size of the images pulled", "Bps", { compressed: `sum(${rate(`nodeimage_pulled_bytes_total{${onNodes}}`)})` }],
  [
    "Pulls under way",
    "short",
    {
      running: `sum(nodeimage_pulls_in_flight{${onNodes}})`,
      queued: `sum(nodeimage_pull_queue_depth{${onNodes}})`,
    },
  ],
  ["Status writes", "wps", { "{{result}}": `sum by (result) (${rate(`nodeimage_status_writes_total{${onNodes}}`)})` }],
  ["Status written to etcd", "Bps", { all: `sum(${rate(`nodeimage_status_written_bytes_total{${onNodes}}`)})` }],
  [
    "Reconciles",
    "ops",
    { "{{controller}}: {{result}}": `sum by (controller, result) (${rate("nodeimage_reconciles_total")})` },
  ],
  [
    "Time to reconcile, 95th percentile",
    "s",
    { "{{controller}}": quantile(0.95, "controller, le", "nodeimage_reconcile_duration_seconds_bucket") },
  ],
  ["Reconciles that wait", "short", { "{{controller}}": "sum by (controller) (nodeimage_reconcile_queue_depth)" }],
  ["Leaders", "short", { controllers: "sum(nodeimage_controller_leader)" }],
  ["Objects reported to the hub", "short", { "{{kind}}": "sum by (kind) (nodeimage_reporter_objects)" }],
  ["Objects that wait for the hub", "short", { backlog: "sum(nodeimage_reporter_hub_backlog)" }],
  ["Highest memory use", "bytes", { "{{job}}": 'max by (job) (process_resident_memory_bytes{job=~"nodeimage-.+"})' }],
  ["CPU cores", "short", { "{{job}}": `sum by (job) (${rate('process_cpu_seconds_total{job=~"nodeimage-.+"}')})` }],
];

const datasource = { type: "prometheus", uid: "$datasource" };

export function dashboard() {
  return {
    uid: "nodeimage",
    title: "nodeimage",
    schemaVersion: 39,
    time: { from: "now-6h", to: "now" },
    refresh: "1m",
    templating: {
      list: [
        { name: "datasource", type: "datasource", query: "prometheus" },
        {
          name: "node",
          type: "query",
          datasource,
          query: "label_values(nodeimage_images, node)",
          refresh: 2,
          multi: true,
          includeAll: true,
          allValue: ".*",
        },
      ],
    },
    panels: [...figures.map(figure), ...panels.map(graph)],
  };
}

function figure([title, unit, expr]: (typeof figures)[number], at: number) {
  return {
    id: 101 + at,
    type: "stat",
    title,
    datasource,
    gridPos: { x: at * 6, y: 0, w: 6, h: 4 },
    fieldConfig: { defaults: { unit, noValue: "0" }, overrides: [] },
    // By default Grafana paints any figure over 80 red.
    options: { colorMode: "none", graphMode: "none", reduceOptions: { calcs: ["lastNotNull"] } },
    targets: [{ refId: "A", expr, legendFormat: title, instant: true }],
  };
}

function graph([title, unit, queries]: (typeof panels)[number], at: number) {
  return {
    id: at + 1,
    type: "timeseries",
    title,
    datasource,
    gridPos: { x: (at % 2) * 12, y: 4 + Math.floor(at / 2) * 8, w: 12, h: 8 },
    fieldConfig: { defaults: { unit, min: 0 }, overrides: [] },
    targets: Object.entries(queries).map(([legendFormat, expr], index) => ({
      refId: String.fromCharCode(65 + index),
      expr,
      legendFormat,
    })),
  };
}
