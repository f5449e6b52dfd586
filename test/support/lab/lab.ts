import assert from "node:assert/strict";
import { apiServiceAddress, startCluster } from "../cluster.ts";
import { attempt } from "../process.ts";
import { startRegistry } from "../registry.ts";
import { until } from "../wait.ts";
import { busyboxImage } from "./busybox.ts";
import { sandboxImage, startContainerd } from "./containerd.ts";
import { addAddress, startKubelet, writePodNetwork } from "./kubelet.ts";

/**
 * A real one-node cluster that runs pods, with a registry. A file can have one at a time.
 * `cluster`, `containerd` and `kubelet` are options for the function that starts each.
 */
export async function startLab(scope, options = {}) {
  // With the API server on the service's own address and port, pods need no kube-proxy.
  await addAddress(apiServiceAddress);
  writePodNetwork();
  const clusterOptions = { address: "0.0.0.0", port: 443, controllerManager: true, scheduler: true };
  const [cluster, containerd, registry] = await Promise.all([
    startCluster(scope, { ...clusterOptions, ...options.cluster }),
    startContainerd(scope, options.containerd),
    startRegistry(scope),
  ]);
  scope.defer(removeContainers);
  const [kubelet, busybox] = await Promise.all([
    startKubelet(scope, { cluster, containerd, ...options.kubelet }),
    registry.push("busybox:1", busyboxImage()),
    provideSandboxImage(containerd, registry),
  ]);
  const { nodeName } = kubelet;

  // The lifecycle controller would do this, some seconds later.
  await until("the node to take pods", async () => {
    const { metadata, spec } = await cluster.api("GET", `/api/v1/nodes/${nodeName}`);
    const taints = spec.taints?.filter(({ key }) => key !== "node.kubernetes.io/not-ready") ?? [];
    const patch = { metadata: { resourceVersion: metadata.resourceVersion }, spec: { taints } };
    return cluster.api("PATCH", `/api/v1/nodes/${nodeName}`, patch);
  });

  const lab = {
    cluster,
    containerd,
    registry,
    kubelet,
    nodeName,
    /** The name of `busyboxImage()` in the registry. */
    busybox,
    /** Creates a pod of one container, busybox by default, and waits until it runs or has ended. */
    async runPod(name, container = {}, { namespace = "default", ...spec } = {}) {
      await until(`the namespace ${namespace} to be set up`, async () => {
        await cluster.api("GET", `/api/v1/namespaces/${namespace}/serviceaccounts/default`);
        return cluster.api("GET", `/api/v1/namespaces/${namespace}/configmaps/kube-root-ca.crt`);
      });
      await cluster.api("POST", `/api/v1/namespaces/${namespace}/pods`, {
        metadata: { name },
        spec: { restartPolicy: "Never", containers: [{ name: "main", image: busybox, ...container }], ...spec },
      });
      return lab.untilPod(name, ["Running", "Succeeded", "Failed"], { namespace });
    },
    /** Waits for one of the phases, and returns the pod. */
    untilPod: (name, phases, { namespace = "default" } = {}) =>
      until(`the pod ${name} to be ${phases.join(" or ")}`, async () => {
        const pod = await cluster.api("GET", `/api/v1/namespaces/${namespace}/pods/${name}`);
        assert.ok(phases.includes(pod.status.phase), JSON.stringify(pod.status));
        return pod;
      }),
  };
  return lab;
}

/** Pinned and under its own name, so that pods start after a clean-up of images, and with the registry stopped. */
async function provideSandboxImage(containerd, registry) {
  const [host, name] = sandboxImage.split("/");
  await registry.push(name, busyboxImage({ config: { Labels: { role: "sandbox" } } }));
  containerd.routeTo(host, `http://${registry.host}`);
  const pinned = "io.cri-containerd.pinned=pinned";
  await containerd.ctr("images", "pull", "--hosts-dir", containerd.hostsDir, "--label", pinned, sandboxImage);
}

/** Containers outlive containerd. */
async function removeContainers() {
  const runc = (...args) => attempt("runc", ["--root", "/run/containerd/runc/k8s.io", ...args]);
  const ids = (await runc("list", "--quiet")).stdout.split("\n").filter(Boolean);
  await Promise.all(ids.map((id) => runc("delete", "--force", id)));
}
