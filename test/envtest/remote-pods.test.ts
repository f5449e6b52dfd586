// What becomes of the pods of a remote node.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { connect } from "../../src/kube/client.ts";
import { remoteNamespace } from "../../src/virtual-node/remote/names.ts";
import { applyImages, nodeImagesPath } from "../support/daemon.ts";
import { remoteKubeconfig } from "../support/remote-node.ts";
import { testScope } from "../support/scope.ts";
import { until } from "../support/wait.ts";
import {
  condition,
  exited,
  fromSecret,
  isGone,
  now,
  podStatus,
  startClusterPair,
  untilObject,
} from "../support/cluster-pair.ts";

const scope = testScope();
const { local, remote, timesCreated, startNode, tenant } = await startClusterPair(scope);
const main = await startNode(scope, "main", {
  settings: { pods: { env: [{ name: "SITE", value: "far" }] }, remote: { resync_interval: "1s" } },
});

describe("a remote node", { concurrency: true }, () => {
  test("creates a pod with its dependencies and token, follows changes, and leaves nothing", async () => {
    const { here, there, runPod, untilCleared } = await tenant("whole");
    await here.api("POST", "configmaps", { metadata: { name: "settings" }, data: { level: "1" } });
    const annotations = { "kubectl.kubernetes.io/last-applied-configuration": "an old password" };
    await here.api("POST", "secrets", {
      metadata: { name: "login", annotations },
      stringData: { password: "hunter2" },
    });
    const { metadata } = await runPod("app", {
      metadata: { labels: { old: "x" } },
      container: { env: [{ name: "PASSWORD", valueFrom: { secretKeyRef: { name: "login", key: "password" } } }] },
      volumes: [{ name: "settings", configMap: { name: "settings" } }],
      nodeSelector: { type: "virtual-kubelet" },
    });
    await runPod("second", { container: fromSecret("login") });

    const pod = await there.api("GET", "pods/app");
    assert.equal(pod.spec.nodeSelector, undefined);
    const env = Object.fromEntries(pod.spec.containers[0].env.map(({ name, value }) => [name, value]));
    assert.deepEqual(env, {
      KUBERNETES_SERVICE_HOST: "127.0.0.1",
      KUBERNETES_SERVICE_PORT: String(local.port),
      SITE: "far",
      PASSWORD: undefined,
    });
    const login = await there.api("GET", "secrets/login");
    assert.deepEqual([atob(login.data.password), login.metadata.annotations], ["hunter2", undefined]);
    const { data } = await there.api("GET", `secrets/nodeimage-token-${metadata.uid}`);
    const token = atob(data["token-0"]);
    assert.equal(atob(data["ca.crt"]), "the local CA");
    const { user } = (await local.api("POST", "/apis/authentication.k8s.io/v1/tokenreviews", { spec: { token } }))
      .status;
    assert.equal(user.username, "system:serviceaccount:whole:default");
    assert.deepEqual(user.extra["authentication.kubernetes.io/pod-uid"], [metadata.uid]);
    for (const secret of ["hunter2", btoa("hunter2"), token])
      assert.ok(!(JSON.stringify(pod) + main.stderr).includes(secret));
    const running = await here.api("GET", "pods/app");
    assert.deepEqual([condition(running, "Ready").status, running.status.podIP], ["True", "10.244.0.9"]);

    await here.api("PATCH", "configmaps/settings", { data: { level: "2" } });
    await there.until("configmaps/settings", (copy) => copy.data.level === "2");
    await there.api("DELETE", "configmaps/settings");
    await there.until("configmaps/settings");

    await here.api("DELETE", "pods/app", { gracePeriodSeconds: 45 });
    await there.until("pods/app", (each) => each.metadata.deletionGracePeriodSeconds === 45);
    await here.until("pods/app", ({ status }) => status.phase === "Running");
    await there.api("DELETE", "pods/app", now);
    await here.untilGone("pods/app");
    await there.untilGone("configmaps/settings");
    await there.untilGone(`secrets/nodeimage-token-${metadata.uid}`);
    await there.api("GET", "secrets/login");

    await here.api("DELETE", "pods/second", now);
    await there.until("pods/second", (each) => each.metadata.deletionTimestamp);
    await there.api("DELETE", "pods/second", now);
    await untilCleared();
  });

  test("follows a pod's mutable fields, and keeps what the remote has added", async () => {
    const { here, there, runPod, untilEvent } = await tenant("mutable");
    const resources = { requests: { cpu: "100m" } };
    await runPod("app", { metadata: { labels: { old: "x" } }, container: { resources } });
    await there.api("PATCH", "pods/app", { metadata: { labels: { theirs: "y" } } });
    const patch = (subresource, body) =>
      local.api("PATCH", `${here.root}/pods/app${subresource}`, body, "application/strategic-merge-patch+json");
    const tolerations = [...(await here.api("GET", "pods/app")).spec.tolerations, { key: "gpu", operator: "Exists" }];
    await patch("", {
      metadata: { labels: { old: null, new: "z" }, annotations: { note: "n" } },
      spec: { containers: [{ name: "main", image: "app:2" }], activeDeadlineSeconds: 999, tolerations },
    });
    const { metadata, spec } = await there.until("pods/app", (pod) => pod.spec.containers[0].image === "app:2");
    assert.deepEqual([metadata.labels.old, metadata.labels.new, metadata.labels.theirs], [undefined, "z", "y"]);
    assert.deepEqual(
      [metadata.annotations.note, spec.activeDeadlineSeconds, spec.tolerations.at(-1).key],
      ["n", 999, "gpu"],
    );

    const { status } = podStatus("Running", { running: {} });
    await there.api("PATCH", "pods/app/status", {
      status: { containerStatuses: [{ ...status.containerStatuses[0], resources }] },
    });
    await here.until("pods/app", (pod) => pod.status.containerStatuses[0].resources);
    await patch("/resize", { spec: { containers: [{ name: "main", resources: { requests: { cpu: "200m" } } }] } });
    await there.until("pods/app", (pod) => pod.spec.containers[0].resources.requests.cpu === "200m");

    await here.api("POST", "secrets", { metadata: { name: "unsent" } });
    const ephemeralContainers = [
      { name: "root", image: "debug", securityContext: { privileged: true }, ...fromSecret("unsent") },
      { name: "borrower", image: "debug", ...fromSecret("nodeimage-token-other", true) },
      { name: "plain", image: "debug" },
    ];
    await patch("/ephemeralcontainers", { spec: { ephemeralContainers } });
    await untilEvent(/ephemeralContainers\[root\].securityContext.privileged/);
    assert.deepEqual(
      (await there.api("GET", "pods/app")).spec.ephemeralContainers.map(({ name }) => name),
      ["plain"],
    );
    assert.ok(await isGone(remote, `${there.root}/secrets/unsent`));
    await here.until(
      "pods/app",
      (pod) =>
        pod.status.ephemeralContainerStatuses.map(({ state }) => state.waiting.reason).join() ===
        "UnsupportedPod,UnsupportedPod,ContainerCreating",
    );
  });

  test("holds a pod for a required dependency, and skips an optional one while it is missing", async () => {
    const { here, there, createPod } = await tenant("held");
    const envFrom = [...fromSecret("required").envFrom, ...fromSecret("extra", true).envFrom];
    await createPod("app", { container: { envFrom } });
    await here.until("pods/app", ({ status }) => status.message === 'secret "required" not found');
    assert.ok(await isGone(remote, there.root));
    await here.api("POST", "secrets", { metadata: { name: "required" } });
    await there.until("pods/app");
    await here.until("pods/app", ({ status }) => !status.reason);
    await here.api("POST", "secrets", { metadata: { name: "extra" } });
    await there.until("secrets/extra");
    await here.api("DELETE", "secrets/required");
    await here.api("DELETE", "secrets/extra");
    await there.untilGone("secrets/extra");
    await there.api("GET", "secrets/required");
    await here.api("POST", "secrets", { metadata: { name: "required" }, type: "example.com/other" });
    await there.until("secrets/required", ({ type }) => type === "example.com/other");
  });

  test("brings back Events, and why the remote cannot schedule a pod", async () => {
    const { here, there, createPod, untilEvent } = await tenant("events");
    await createPod("app");
    const { namespace, uid } = (await there.until("pods/app")).metadata;
    const involvedObject = { kind: "Pod", name: "app", namespace, uid };
    await there.api("POST", "events", {
      metadata: { name: "e" },
      involvedObject,
      type: "Warning",
      reason: "FailedScheduling",
      message: "no room",
    });
    await untilEvent(/^no room$/);
    const conditions = [{ type: "PodScheduled", status: "False", reason: "Unschedulable", message: "0/3 nodes" }];
    await there.api("PATCH", "pods/app/status", { status: { conditions } });
    await here.until(
      "pods/app",
      ({ status }) => status.reason === "Unschedulable" && status.message.endsWith("0/3 nodes"),
    );
  });

  test("fails a pod that is deleted or evicted remotely, even if it leaves with code 0", async () => {
    const { here, there, runPod } = await tenant("lost");
    const all = await Promise.all(["forced", "evicted", "stuck"].map((name) => runPod(name)));
    await there.api("DELETE", "pods/forced", now);
    await there.api("DELETE", "pods/stuck", { gracePeriodSeconds: 1 });
    await there.api("POST", "pods/evicted/eviction", {
      apiVersion: "policy/v1",
      kind: "Eviction",
      metadata: { name: "evicted" },
    });
    await here.until(
      "pods/evicted",
      (pod) => condition(pod, "Ready").status === "False" && pod.status.phase === "Running",
    );
    await there.api("PATCH", "pods/evicted/status", exited(0));
    for (const pod of all) {
      const failed = await here.until(`pods/${pod.metadata.name}`, ({ status }) => status.phase === "Failed");
      assert.deepEqual(
        [failed.status.reason, condition(failed, "DisruptionTarget").status],
        ["RemotePodDeleted", "True"],
      );
      assert.ok(failed.status.containerStatuses[0].state.terminated);
      assert.equal(timesCreated(pod), 1);
    }
  });

  test("starts a pod that takes an earlier one's name only when that has ended", async () => {
    const { here, there, runPod, createPod } = await tenant("successor");
    await runPod("db-0");
    await here.api("DELETE", "pods/db-0", now);
    const { uid } = (await createPod("db-0")).metadata;
    await here.until("pods/db-0", ({ status }) => status.reason === "RemotePodTerminating");
    await assert.rejects(here.api("GET", "pods/db-0/log"), /not in the remote cluster|waiting/);
    await there.api("DELETE", "pods/db-0", now);
    await there.until("pods/db-0", ({ metadata }) => metadata.annotations["nodeimage.dev/local-uid"] === uid);
  });

  test("shows a quota's refusal on the pod, and creates it once there is room", async () => {
    const { here, there, runPod, createPod, untilEvent } = await tenant("quota");
    await runPod("first");
    await there.api("POST", "resourcequotas", { metadata: { name: "few" }, spec: { hard: { pods: "1" } } });
    await there.api("PATCH", "resourcequotas/few/status", { status: { hard: { pods: "1" }, used: { pods: "1" } } });
    const probe = { metadata: { name: "probe" }, spec: { containers: [{ name: "main", image: "app:1" }] } };
    await until("the quota", () =>
      there.api("POST", "pods?dryRun=All", probe).then(
        () => false,
        ({ message }) => /exceeded/.test(message),
      ),
    );
    await createPod("second");
    const { status } = await here.until("pods/second", (pod) => pod.status.reason === "RemoteRefused");
    assert.match(status.message, /exceeded quota: few/);
    assert.equal(status.containerStatuses[0].state.waiting.reason, "RemoteRefused");
    await untilEvent(/exceeded quota/);
    await there.api("DELETE", "resourcequotas/few");
    await there.until("pods/second");
  });

  test("refuses privileges and claims by name, unless the configuration allows them", async (t) => {
    const { here, there, createPod } = await tenant("refused");
    const powers = {
      hostPID: true,
      container: { securityContext: { privileged: true } },
      volumes: [{ name: "root", hostPath: { path: "/" } }],
    };
    await createPod("powerful", powers);
    await createPod("stored", { volumes: [{ name: "data", persistentVolumeClaim: { claimName: "pg" } }] });
    // The API server turns this annotation into the field.
    const annotations = { "container.apparmor.security.beta.kubernetes.io/main": "unconfined" };
    await createPod("annotated", { metadata: { annotations } });
    const messageOf = async (name) =>
      (await here.until(`pods/${name}`, ({ status }) => status.phase === "Failed")).status.message;
    assert.match(await messageOf("powerful"), /volumes\[root\].hostPath .*spec.hostPID .*securityContext.privileged /);
    assert.match(await messageOf("annotated"), /appArmorProfile/);
    assert.match(await messageOf("stored"), /persistentVolumeClaim "pg"/);
    assert.ok(await isGone(remote, there.root));

    const settings = { pods: { allow_privileged: true, allow_host_path: true, allow_host_namespaces: true } };
    await startNode(testScope(t), "trusting.example.com", { settings });
    const trusted = await tenant("refused", "trusting.example.com", { exists: true });
    await trusted.createPod("allowed", powers);
    await trusted.there.until("pods/allowed", ({ spec }) => spec.hostPID);
  });

  test("touches nothing that it did not create, and keeps a namespace that holds such a thing", async () => {
    const taken = await tenant("taken");
    await remote.api("POST", "/api/v1/namespaces", { metadata: { name: remoteNamespace("main", "taken") } });
    await taken.createPod("app");
    await taken.here.until("pods/app", ({ status }) => status.reason === "RemoteNameTaken");

    const [shared, control] = await Promise.all([tenant("shared"), tenant("control")]);
    const { here, there, createPod } = shared;
    await Promise.all([createPod("first"), control.createPod("first")]);
    await Promise.all([there.until("pods/first"), control.there.until("pods/first")]);
    const secret = await there.api("POST", "secrets", { metadata: { name: "theirs" }, stringData: { k: "v" } });
    const pod = await there.api("POST", "pods", {
      metadata: { name: "theirs" },
      spec: { containers: [{ name: "c", image: "i" }] },
    });
    await here.api("POST", "secrets", { metadata: { name: "theirs" } });
    await Promise.all([createPod("theirs"), createPod("user", { container: fromSecret("theirs") })]);
    for (const name of ["theirs", "user"])
      await here.until(`pods/${name}`, ({ status }) => status.reason === "RemoteNameTaken");
    await here.api("DELETE", "pods");
    await here.until("pods", ({ items }) => items.length === 0);
    // By the time that a namespace that was emptied later has gone, this one has been judged.
    await control.here.api("DELETE", "pods/first");
    await control.untilCleared();
    assert.deepEqual([await there.api("GET", "secrets/theirs"), await there.api("GET", "pods/theirs")], [secret, pod]);
    assert.equal((await remote.api("GET", there.root)).status.phase, "Active");
  });

  test("has no right to the remote's other pods, Secrets or namespaces", async () => {
    await (await tenant("private")).runPod("app");
    const client = await connect({ kubeconfig: await remoteKubeconfig(remote, "neighbour") });
    const theirs = remoteNamespace("main", "private");
    const rbac = "rbac.authorization.k8s.io";
    const binding = {
      metadata: { name: "b" },
      roleRef: { apiGroup: rbac, kind: "ClusterRole", name: "nodeimage-remote-workloads" },
    };
    const annotations = { "nodeimage.dev/created-by": "system:serviceaccount:nodeimage-remote:neighbour" };
    const lax = {
      metadata: {
        name: "lax-0123456789abcdef",
        annotations,
        labels: { "pod-security.kubernetes.io/enforce": "privileged" },
      },
    };
    for (const [method, path, body] of [
      ["GET", "/api/v1/pods"],
      ["GET", "/api/v1/secrets"],
      ["GET", `/api/v1/namespaces/${theirs}/secrets`],
      ["POST", `/apis/${rbac}/v1/namespaces/${theirs}/rolebindings`, binding],
      ["POST", `/apis/${rbac}/v1/namespaces/kube-system/rolebindings`, binding],
      ["DELETE", `/api/v1/namespaces/${theirs}`],
      ["POST", "/api/v1/namespaces", lax],
      ["POST", "/api/v1/namespaces/nodeimage-remote/serviceaccounts/main/token", { spec: {} }],
    ]) {
      await assert.rejects(client.request(method, path, { body }), { status: 403 }, `${method} ${path}`);
    }
    await client.close();
  });

  test("fails its entries when the remote has no nodeimage", async () => {
    await applyImages(local, "main", { nginx: { tags: [{ tag: "1" }] } });
    await untilObject(
      local,
      `${nodeImagesPath}/main`,
      ({ status }) => status.imageStatuses.nginx.tags[0].reason === "RemoteNotInstalled",
    );
  });
});
