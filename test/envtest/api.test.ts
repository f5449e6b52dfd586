import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { parse } from "yaml";
import { apiVersion, kinds, nodeImageLimits, requestHash } from "../../src/api/v1alpha1/index.ts";
import { statusStore } from "../../src/daemon/cluster.ts";
import { newPull } from "../../src/daemon/pull-state.ts";
import { statusOf } from "../../src/daemon/status.ts";
import { wantedPulls } from "../../src/entries/wanted.ts";
import { connect } from "../../src/kube/client.ts";
import { startCluster } from "../support/cluster.ts";
import { applyImages, nodeImage, nodeImagesPath as path } from "../support/daemon.ts";
import { testScope } from "../support/scope.ts";
import { storedReleases } from "../support/stored.ts";
import { projectRoot } from "../support/tools.ts";

const cluster = await startCluster(testScope());
const create = (name, images) => cluster.api("POST", `${path}?fieldValidation=Strict`, nodeImage(name, images));
const app = (tag) => ({ app: { tags: [{ tag: "v1", ...tag }] } });
const tags = (count) => Array.from({ length: count }, (_, at) => ({ tag: `v${at}` }));
const repositories = (count, each) =>
  Object.fromEntries(Array.from({ length: count }, (_, at) => [`app${at}`, { tags: tags(each) }]));

describe("the NodeImage API", { concurrency: true }, () => {
  const refused = [
    ["a negative timeout", app({ pullPolicy: { timeoutSeconds: -1 } }), /tags\[0\]\.pullPolicy\.timeoutSeconds/],
    ["a negative backoff limit", app({ pullPolicy: { backoffLimit: -1 } }), /backoffLimit/],
    ["a negative TTL", app({ pullPolicy: { ttlSecondsAfterFinished: -1 } }), /ttlSecondsAfterFinished/],
    ["a deadline of zero", app({ pullPolicy: { activeDeadlineSeconds: 0 } }), /activeDeadlineSeconds/],
    ["a negative version", app({ version: -1 }), /tags\[0\]\.version/],
    ["an unknown policy", app({ imagePullPolicy: "Never" }), /imagePullPolicy.*Unsupported value/],
    ["a time that is not one", app({ createdAt: "today" }), /createdAt/],
    ["a tag that is a number", app({ tag: 1.2 }), /tags\[0\]\.tag.*string/],
    ["an entry with no tag", { app: { tags: [{}] } }, /tags\[0\]\.tag: Required/],
    ["a repository with no tags", { app: {} }, /tags: Required/],
    ["a duplicate tag", { app: { tags: [{ tag: "v1" }, { tag: "v1" }] } }, /tags\[1\]: Duplicate/],
    ["a Secret name with a slash", { app: { pullSecrets: [{ name: "team/login" }], tags: [] } }, /pullSecrets\[0\]/],
    ["too many repositories", repositories(nodeImageLimits.repositories + 1, 1), /spec\.images.*at most 256/],
    ["too many tags in all", repositories(205, 5), /spec\.images.*at most 1024 tags/],
    ["an endless repository name", { ["a".repeat(301)]: { tags: [] } }, /spec\.images.*at most 300 characters/],
    ["a repository with a scheme", { "https://example.com/a": { tags: [] } }, /example.com\/a.. is not a repository/],
    ["a repository with a tag", { "app:v1": { tags: [] } }, /app:v1.. is not a repository/],
    ["a malformed tag", app({ tag: "not a tag" }), /tags\[0\]\.tag/],
    ["a misspelt field", app({ pullPolicy: { timeout: 5 } }), /unknown field.*pullPolicy\.timeout/],
  ];
  for (const [what, images, message] of refused) {
    test(`refuses ${what}, and names the field`, () => assert.rejects(create("refused", images), message));
  }

  test("keeps every field of an OpenKruise manifest", async () => {
    const images = {
      ubuntu: {
        pullSecrets: [{ namespace: "kruise-daemon-config", name: "login" }],
        sandboxConfig: { labels: { team: "a" }, annotations: { "io.kubernetes.image.metrics.tags": "a=b" } },
        tags: [
          {
            tag: "latest",
            createdAt: "2026-01-01T00:00:00Z",
            version: 3,
            imagePullPolicy: "Always",
            ownerReferences: [{ apiVersion: "apps.kruise.io/v1alpha1", kind: "ImagePullJob", name: "job", uid: "1" }],
            pullPolicy: { timeoutSeconds: 600, backoffLimit: 3, ttlSecondsAfterFinished: 0, activeDeadlineSeconds: 9 },
          },
        ],
      },
    };
    assert.deepEqual((await create("kruise", images)).spec.images, images);
  });

  test("applying the samples again changes nothing", async () => {
    const apply = () => cluster.kubectl("apply", "-k", join(projectRoot, "config/samples"));
    await apply();
    for (const line of (await apply()).trim().split("\n")) assert.match(line, / unchanged$/);
  });

  test("two appliers can each own a tag of one repository", async () => {
    for (const tag of ["a", "b"]) {
      const body = nodeImage("shared", app({ tag }));
      await cluster.api("PATCH", `${path}/shared?fieldManager=${tag}`, body, "application/apply-patch+yaml");
    }
    assert.deepEqual((await cluster.api("GET", `${path}/shared`)).spec.images.app.tags, [{ tag: "a" }, { tag: "b" }]);
  });

  const applyRequests = (name, manager, requests) => {
    const body = { ...nodeImage(name, {}), spec: { requests } };
    return cluster.api("PATCH", `${path}/${name}?fieldManager=${manager}`, body, "application/apply-patch+yaml");
  };
  const request = (owner, count) => ({ owner, images: tags(count).map(({ tag }) => `app:${tag}`) });

  test("each owner adds and removes its own request, within the node's limit", async () => {
    await create("requests", app({}));
    const wanted = { ...request("a", 1000), pin: true, pullPolicy: { refreshSeconds: 60 } };
    await applyRequests("requests", "a", [wanted]);
    await assert.rejects(applyRequests("requests", "b", [request("b", 24)]), /at most 1024 entries/);
    await applyRequests("requests", "b", [request("b", 23)]);
    const { spec } = await applyRequests("requests", "b", []);
    assert.deepEqual(spec.requests.map(requestHash), [requestHash(wanted)]);
    assert.deepEqual((await applyRequests("requests", "a", [])).spec.requests ?? [], []);
  });

  test("the daemon's write of the status leaves each label with its owner", async (t) => {
    const client = await connect({ kubeconfig: cluster.kubeconfig });
    t.after(() => client.close());
    const label = (labels) => {
      const body = { ...nodeImage("labelled", {}), metadata: { name: "labelled", labels } };
      return cluster.api("PATCH", `${path}/labelled?fieldManager=git`, body, "application/apply-patch+yaml");
    };
    await statusStore(client, "labelled").write(await label({ a: "1", b: "2" }), { desired: 0 });
    const { metadata, status } = await label({ a: "1" });
    assert.deepEqual([metadata.labels, status.desired], [{ a: "1" }, 0]);
  });

  const repository = (fields) => ({ images: { app: { tags: [], ...fields } } });
  const emptied = {
    spec: [repository({}), {}],
    images: [repository({}), { images: {} }],
    tags: [{ images: app({}) }, repository({})],
    policy: [{ images: app({ pullPolicy: { backoffLimit: 1 } }) }, { images: app({ pullPolicy: {} }) }],
    sandbox: [repository({ sandboxConfig: { labels: { a: "b" } } }), repository({ sandboxConfig: {} })],
    labels: [repository({ sandboxConfig: { labels: { a: "b" } } }), repository({ sandboxConfig: { labels: {} } })],
  };
  for (const [name, specs] of Object.entries(emptied)) {
    test(`server-side apply can empty ${name}`, async () => {
      let stored;
      for (const spec of specs) {
        const body = { ...nodeImage(name, {}), spec };
        stored = await cluster.api("PATCH", `${path}/${name}?fieldManager=git`, body, "application/apply-patch+yaml");
      }
      assert.equal(stored.metadata.generation, 2);
      assert.equal(wantedPulls(stored.spec).length, name === "policy" ? 1 : 0);
    });
  }

  test("kubectl wait takes Ready only for the current generation", async () => {
    const wait = async () =>
      (await cluster.tryKubectl("wait", "--for=condition=Ready", "--timeout=0", "nodeimage/waited")).code;
    assert.deepEqual((await create("waited", app({}))).status, { observedGeneration: -1 });
    const ready = { type: "Ready", status: "True", reason: "Succeeded", message: "" };
    const conditions = [{ ...ready, lastTransitionTime: "2026-01-01T00:00:00Z" }];
    await cluster.api("PATCH", `${path}/waited/status`, { status: { observedGeneration: 1, conditions } });
    assert.equal(await wait(), 0);
    await cluster.api("PATCH", `${path}/waited`, { spec: { images: app({ tag: "v2" }) } });
    assert.equal(await wait(), 1);
  });

  test("kubectl get shows OpenKruise's columns, and ours with -o wide", async () => {
    await create("columns", {});
    const header = async (...args) =>
      (await cluster.kubectl("get", "nodeimage/columns", ...args)).split("\n")[0].replaceAll(/ +/g, " ");
    assert.equal(await header(), "NAME DESIRED PULLING SUCCEED FAILED AGE");
    assert.equal(await header("-o", "wide"), "NAME DESIRED PULLING SUCCEED FAILED AGE WAITING READY BACKEND");
  });

  test("the largest spec, with the largest status, fits in etcd", async () => {
    const { repositories: count, repositoryLength, tagLength } = nodeImageLimits;
    const pullPolicy = {
      timeoutSeconds: 3600,
      backoffLimit: 10,
      activeDeadlineSeconds: 86_400,
      ttlSecondsAfterFinished: 3600,
      refreshSeconds: 3600,
    };
    const settings = {
      createdAt: "2026-01-01T00:00:00Z",
      version: 1000,
      imagePullPolicy: "IfNotPresent",
      priority: 100,
      pin: true,
      reclaimPolicy: "Delete",
      pullPolicy,
    };
    const repository = {
      pullSecrets: [{ namespace: "nodeimage-system", name: "team-registry" }],
      tags: tags(nodeImageLimits.tags / count).map(({ tag }) => ({ tag: tag.padEnd(tagLength, "x"), ...settings })),
    };
    const names = Object.keys(repositories(count, 0)).map((name) => name.padEnd(repositoryLength, "x"));
    const stored = await applyImages(cluster, "largest", Object.fromEntries(names.map((name) => [name, repository])));
    await writeLargestStatus(stored);
  });

  test("the largest requests, with the largest status, fit in etcd", async () => {
    const { requests: count, imageLength } = nodeImageLimits;
    const requests = tags(count).map(({ tag: owner }) => ({
      owner: owner.padEnd(100, "x"),
      images: tags(nodeImageLimits.tags / count).map(({ tag }) => `${owner}${tag}`.padEnd(imageLength, "x")),
    }));
    await writeLargestStatus(await applyRequests("largest-requests", "all", requests));
  });

  async function writeLargestStatus(stored) {
    // No real state has all of these at once.
    const image = { id: `sha256:${"a".repeat(64)}`, digest: `sha256:${"b".repeat(64)}`, size: 1e11, method: "runtime" };
    const failure = { phase: "Failed", reason: "RegistryUnavailable", message: "x".repeat(1000), attempts: 1000 };
    const state = { ...newPull(false), ...failure, image, startTime: 0, completionTime: 0 };
    const pulls = wantedPulls(stored.spec).map((wanted) => ({ wanted, state }));
    const status = statusOf({ pulls, generation: 1, backend: "containerd" }, undefined, 0);
    const written = await cluster.api("PUT", `${path}/${stored.metadata.name}/status`, { ...stored, status });
    assert.equal(written.status.failed, nodeImageLimits.tags);
  }

  test("config/default is accepted as a whole", async () => {
    const output = await cluster.kubectl("apply", "--server-side", "-k", join(projectRoot, "config/default"));
    assert.match(output, /clusterrole\.rbac\.authorization\.k8s\.io\/nodeimage-daemon/);
  });
});

for (const { release, folder } of storedReleases) {
  test(`the resources that ${release} stored are kept whole, and fit the exported schemas`, async (t) => {
    await cluster.api(
      "PATCH",
      "/api/v1/namespaces/edge?fieldManager=test",
      { apiVersion: "v1", kind: "Namespace", metadata: { name: "edge" } },
      "application/apply-patch+yaml",
    );
    for (const file of readdirSync(join(folder, "resources"))) {
      await t.test(file, async () => {
        const object = parse(readFileSync(join(folder, "resources", file), "utf8"));
        const { plural, namespaced, schema } = kinds.find(({ kind }) => kind === object.kind);
        const collection = `/apis/${apiVersion}/${namespaced ? `namespaces/${object.metadata.namespace}/` : ""}${plural}`;
        const item = `${collection}/${object.metadata.name}`;
        const { metadata } = await cluster.api("POST", `${collection}?fieldValidation=Strict`, object);
        if (object.status) await cluster.api("PUT", `${item}/status?fieldValidation=Strict`, { ...object, metadata });
        const stored = await cluster.api("GET", item);
        await cluster.api("DELETE", item);
        assert.partialDeepStrictEqual(stored, object);
        assert.partialDeepStrictEqual(schema.parse(stored), { ...object, metadata: { name: metadata.name } });
      });
    }
  });
}

test("an object that was stored with a bad name, schedule or time zone is not locked", async () => {
  const bad = "https://example.com/a:1";
  const cases = [
    [
      "NodeImage",
      { images: { [bad]: { tags: [{ tag: "no tag" }] } } },
      { images: app({}) },
      { images: { App: { tags: [] } } },
    ],
    [
      "ImageCache",
      { images: [bad], schedule: "banana", timeZone: "Mars/Olympus" },
      { suspend: true },
      { timeZone: "Mars/Tharsis" },
    ],
    ["ImagePrePullJob", { imagePrePullTemplate: { images: [bad] } }, { ttlSecondsAfterFinished: 1 }],
    ["NodeUpgradeJob", { version: "1", image: bad }, {}],
  ];
  for (const [kind, spec, goodEdit, badEdit] of cases) {
    const { plural } = kinds.find((each) => each.kind === kind);
    const object = { apiVersion, kind, metadata: { name: "old" }, spec };
    const collection = `/apis/${apiVersion}/${plural}`;
    await assert.rejects(cluster.api("POST", collection, object), { status: 422 });

    // As a release without these rules left it.
    const metadata = { name: "old", uid: kind, generation: 1, creationTimestamp: "2026-01-01T00:00:00Z" };
    const value = btoa(JSON.stringify({ ...object, metadata }));
    const body = JSON.stringify({ key: btoa(`/registry/nodeimage.dev/${plural}/old`), value });
    assert.ok((await fetch(`${cluster.etcd.url}/v3/kv/put`, { method: "POST", body })).ok);
    await cluster.api("PATCH", `${collection}/old/status`, { status: { observedGeneration: 1 } });
    await cluster.api("PATCH", `${collection}/old`, { metadata: { labels: { a: "b" } }, spec: goodEdit });
    if (badEdit) await assert.rejects(cluster.api("PATCH", `${collection}/old`, { spec: badEdit }), { status: 422 });
    await cluster.api("DELETE", `${collection}/old`);
  }
});
