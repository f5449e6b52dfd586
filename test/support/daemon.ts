import assert from "node:assert/strict";
import { join } from "node:path";
import { apiVersion } from "../../src/api/v1alpha1/index.ts";
import { startService } from "./service.ts";
import { nodeimage, projectRoot } from "./tools.ts";
import { until } from "./wait.ts";

export const nodeImagesPath = `/apis/${apiVersion}/nodeimages`;

export const nodeImage = (name, images) => ({ apiVersion, kind: "NodeImage", metadata: { name }, spec: { images } });

/** Sets a NodeImage's images by server-side apply, creating it if need be. */
export function applyImages(cluster, name, images) {
  const path = `${nodeImagesPath}/${name}?fieldManager=user&force=true`;
  return cluster.api("PATCH", path, nodeImage(name, images), "application/apply-patch+yaml");
}

/** Installs the roles that we ship, and gives a kubeconfig with exactly the daemon's. */
export async function daemonKubeconfig(cluster) {
  await cluster.kubectl("apply", "--server-side", "--validate=false", "-k", join(projectRoot, "config/rbac"));
  return cluster.serviceAccountKubeconfig("nodeimage-system", "nodeimage-daemon");
}

/** Starts the built daemon on the native backend. The disk guard is off, since this machine's disk may be full. */
export function startDaemon(
  scope,
  kubeconfig,
  nodeName,
  { dataDir = scope.tempDir(), flags = [], env, bundle = nodeimage } = {},
) {
  const store = ["--backend", "native", "--data-dir", dataDir, "--max-disk-percent", "100"];
  return startService(scope, "daemon", kubeconfig, ["--node-name", nodeName, ...store, ...flags], {
    env,
    commandLine: [process.execPath, bundle],
  });
}

/** Edits and awaits one repository of one NodeImage. `context` gives more text for a wait that times out. */
export function watchNode(cluster, name, repository, context = () => "") {
  const node = {
    get: () => cluster.api("GET", `${nodeImagesPath}/${name}`),
    apply: (tags, rest = {}) => applyImages(cluster, name, { [repository]: { tags, ...rest } }),
    /** Waits for a status of the current generation that passes `check`. */
    async status(what, check) {
      let last;
      const probe = async () => {
        const { metadata, status } = await node.get();
        last = status;
        return status.observedGeneration === metadata.generation && check(status) && status;
      };
      return until(what, probe, { intervalMs: 100 }).catch(({ message }) =>
        assert.fail(`${message}\n${JSON.stringify(last)}\n${context()}`),
      );
    },
    ready: () =>
      node.status("Ready", ({ conditions }) =>
        conditions.some((each) => each.type === "Ready" && each.status === "True"),
      ),
    async tag(tag, fields, check = (_tag) => true) {
      const matches = (found) => Object.entries({ tag, ...fields }).every(([key, value]) => found[key] === value);
      const find = (status) => status.imageStatuses?.[repository]?.tags.find((each) => matches(each) && check(each));
      return find(await node.status(`${tag} to have ${JSON.stringify(fields)}`, find));
    },
  };
  return node;
}
