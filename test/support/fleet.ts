// A hub and the edge clusters that report to it.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { apiVersion } from "../../src/api/v1alpha1/index.ts";
import { connect } from "../../src/kube/client.ts";
import { keyOf } from "../../src/kube/resource.ts";
import { join as joinFleet } from "../../src/reporter/hub/membership.ts";
import { startCluster } from "./cluster.ts";
import { attempt } from "./process.ts";
import { nodeimage, projectRoot } from "./tools.ts";
import { until } from "./wait.ts";

/** A cluster with the reporter's role, in which pods need no service account. */
export async function startEdge(scope) {
  const cluster = await startCluster(scope, { apiServerFlags: ["--disable-admission-plugins=ServiceAccount"] });
  await cluster.kubectl(
    "apply",
    "--server-side",
    "--validate=false",
    "-f",
    join(projectRoot, "config/rbac/reporter.yaml"),
  );
  return cluster;
}

/** `server` may be a proxy's. */
export const reporterKubeconfig = (edge, options = {}) =>
  edge.serviceAccountKubeconfig("nodeimage-reporter", "nodeimage-reporter", options);

/** Runs `nodeimage fleet` as the hub's administrator. */
export const fleet = (hub, ...args) =>
  attempt(process.execPath, [nodeimage, "fleet", ...args, "--kubeconfig", hub.kubeconfig]);

/** Returns the file of the kubeconfig that `fleet join` printed. */
export async function joinHub(hub, name, ...flags) {
  const { code, stdout, stderr } = await fleet(hub, "join", name, ...flags);
  assert.equal(code, 0, stderr);
  const file = join(hub.dir, `${randomUUID()}.kubeconfig`);
  writeFileSync(file, stdout);
  return file;
}

/** As `joinHub`, without the cost of a process. `server` may be a proxy's. */
export async function admit(hub, name, { server, ...options } = {}) {
  const client = await connect({ kubeconfig: hub.kubeconfig });
  const token = await joinFleet(client, name, options).finally(() => client.close());
  return hub.writeKubeconfig({ token }, { server });
}

export const hubPath = (name, plural) => `/apis/${apiVersion}/namespaces/${name}/${plural}`;

export async function reportedObjects(hub, name, kind?) {
  const query = kind ? `?labelSelector=nodeimage.dev/kind=${kind}` : "";
  return (await hub.api("GET", hubPath(name, "reportedobjects") + query)).items;
}

/** The hub's copies of one kind, by `namespace/name`. */
export async function copies(hub, name, kind) {
  const items = await reportedObjects(hub, name, kind);
  return Object.fromEntries(items.map(({ spec }) => [keyOf(spec), JSON.parse(spec.object)]));
}

export function untilState(hub, name, state, options = {}) {
  return until(
    `${name} to be ${state}`,
    async () => {
      const { status } = await hub.api("GET", `${hubPath(name, "edgeclusters")}/${name}`);
      assert.equal(status.state, state, JSON.stringify(status));
      return status;
    },
    { intervalMs: 100, ...options },
  );
}

export const podSpec = (image = "app:v1") => ({ containers: [{ name: "app", image }] });
