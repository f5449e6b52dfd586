import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { Readable } from "node:stream";
import { test } from "node:test";
import { parseAllDocuments, stringify } from "yaml";
import { convert } from "./convert.ts";
import { fileLimits, readText } from "../files/text.ts";
import { parseManifests } from "../files/manifests.ts";

const fixture = (name) => readFileSync(new URL(`../../test/fixtures/convert/${name}.yaml`, import.meta.url), "utf8");
const run = (text, namespace?, keepNamespaces?) =>
  JSON.parse(JSON.stringify(convert(parseManifests("f", text), { namespace, keepNamespaces })));
const specs = ({ objects }) =>
  Object.fromEntries(objects.map((each) => [`${each.kind}/${each.metadata.name}`, each.spec]));
const losses = ({ notes }) => notes.flatMap((note) => /^f:\d+: (.*): not carried over/.exec(note)?.[1] ?? []);
const job = (spec, metadata = "name: a") =>
  `apiVersion: apps.kruise.io/v1beta1\nkind: ImagePullJob\nmetadata: {${metadata}}\nspec: {image: nginx, ${spec}}\n`;

test("Kruise's kinds keep their meaning, and each lost field is named", () => {
  const result = run(fixture("kruise"));
  const pullPolicy = { timeoutSeconds: 900, ttlSecondsAfterFinished: 300 };
  assert.deepEqual(specs(result), {
    "NodeImage/worker-1": {
      images: {
        "example.com/team/model": {
          pullSecrets: [{ namespace: "ml", name: "login" }],
          sandboxConfig: { annotations: { team: "Zürich" } },
          tags: [{ tag: "1.10", createdAt: "2026-01-01T00:00:00Z", version: 2, pullPolicy }],
        },
      },
    },
    "ImagePrePullJob/once": {
      imagePrePullTemplate: {
        images: ["example.com/team/model:v3"],
        nodeNames: ["worker-1", "e1"],
        imageSecrets: "ml/login",
        concurrency: 10,
        timeoutSeconds: 200,
        retryTimes: 1,
        checkItems: [],
        failureTolerate: "1",
      },
      ttlSecondsAfterFinished: 60,
    },
    "ImageCache/beside-pods": {
      images: ["nginx:1.29"],
      podSelector: { namespace: "web", matchLabels: { app: "shop" } },
      suspend: true,
      concurrency: 1,
    },
    "ImageCache/kept": {
      images: ["nginx:1.29", "redis:8"],
      labelSelector: { matchExpressions: [{ key: "pool", operator: "In", values: ["gpu"] }] },
      concurrency: 5,
      imagePullPolicy: "Always",
    },
  });
  assert.deepEqual(losses(result), [
    'NodeImage/worker-1: spec.images["example.com/team/model"].pullSecrets[0].mode',
    "ImagePullJob/once: spec.completionPolicy.activeDeadlineSeconds",
    "ImagePullJob/once: metadata.namespace",
    "ImagePullJob/beside-pods: spec.completionPolicy",
    "ImagePullJob/beside-pods: metadata.namespace",
    "ImageListPullJob/kept: spec.sandboxConfig",
    "ImageListPullJob/kept: metadata.namespace",
  ]);
});

test("each list of a kube-fledged cache becomes a cache", () => {
  const result = run(fixture("kube-fledged"));
  const pullSecrets = [{ namespace: "kube-fledged", name: "login" }];
  assert.deepEqual(specs(result), {
    "ImageCache/base-1": { images: ["nginx:1.29", "busybox"], pullSecrets },
    "ImageCache/base-2": {
      images: ["example.com/team/model:v3"],
      labelSelector: { matchLabels: { pool: "gpu" } },
      pullSecrets,
    },
  });
  assert.deepEqual(result.objects[0].metadata.annotations, { "example.com/team": "platform" });
  assert.deepEqual(losses(result), [
    'ImageCache/base: metadata.annotations["kubefledged.io/refresh-imagecache"]',
    "ImageCache/base: metadata.namespace",
  ]);
  assert.match(result.notes.join("\n"), /^f:11: .*cacheSpec\[0\]\.images: .*latest/m);
});

test("KubeEdge's jobs keep all but what is about EdgeCore, and no token is printed", () => {
  const result = run(fixture("kubeedge"));
  assert.deepEqual(specs(result), {
    "ImagePrePullJob/cameras": parseAllDocuments(fixture("kubeedge"))[0].toJS().spec,
    "NodeUpgradeJob/spring": { version: "v1.21.0", nodeNames: ["edge-1"], requireConfirmation: true },
  });
  assert.deepEqual(losses(result), [
    "NodeUpgradeJob/spring: spec.image",
    "NodeUpgradeJob/spring: spec.imageDigestGatter",
  ]);
  assert.doesNotMatch(JSON.stringify(result), /not-to-be-printed/);
});

test("every version that a project serves gives the same objects", () => {
  for (const [name, versions] of Object.entries({
    kruise: ["v1alpha1", "v1beta1"],
    kubeedge: ["v1alpha1", "v1alpha2"],
  })) {
    for (const version of versions) {
      assert.deepEqual(run(fixture(name).replaceAll(/(?<=\.io\/)v1\w+/g, version)), run(fixture(name)));
    }
  }
});

test("a file gives the same objects however it was saved", async () => {
  const text = fixture("kruise");
  const items = parseAllDocuments(text).map((document) => document.toJS());
  const served = items.map((item) => ({
    ...item,
    metadata: { ...item.metadata, uid: "1", resourceVersion: "2", deletionTimestamp: null },
    status: { desired: 1 },
  }));
  const forms = {
    bom: `\uFEFF${text}`,
    crlf: text.replaceAll("\n", "\r\n"),
    cr: text.replaceAll("\n", "\r"),
    utf16: Buffer.from(`\uFEFF${text}`, "utf16le"),
    comments: text.replaceAll("\n", " # é\n# more\n"),
    "empty documents": `---\n---\n# nothing\n---\n${text}---\n...\n`,
    list: stringify({ apiVersion: "v1", kind: "List", items }, { compat: "yaml-1.1" }),
    "JSON from a server": JSON.stringify({ kind: "List", items: served }, undefined, "\t"),
    "merge key": text.replace("parallelism: 10", "<<: { parallelism: 10 }"),
  };
  for (const [form, content] of Object.entries(forms)) {
    const result = run(await readText("f", Readable.from([Buffer.from(content)])));
    assert.deepEqual([result.objects, losses(result)], [run(text).objects, losses(run(text))], form);
  }
});

test("names that only a namespace told apart stay apart", () => {
  const result = run([job("", "name: a, namespace: x"), job("", "name: a, namespace: z")].join("---\n"));
  assert.deepEqual(Object.keys(specs(result)), ["ImagePrePullJob/x-a", "ImagePrePullJob/z-a"]);
  assert.match(
    run([job(""), job("")].join("---\n")).errors[0],
    /^f:8: .* an earlier object becomes ImagePrePullJob\/a/,
  );
});

test("a job reaches no more nodes and Secrets than it did", () => {
  const template = (result) => result.objects[0].spec.imagePrePullTemplate;
  assert.deepEqual(template(run(job("selector: {names: []}"))).nodeNames, []);
  assert.equal(template(run(job("pullSecrets: [s]"), "ml")).imageSecrets, "ml/s");
  assert.match(run(job("pullSecrets: [s]")).notes[0], /"default"; pass --namespace/);
  assert.equal(run(job("pullSecrets: [s, t]")).objects[0].spec.pullSecrets.length, 2);
  assert.deepEqual(losses(run(job("selecter: {}"))), ["ImagePullJob/a: spec.selecter"]);
});

test("a mistake is named with its line, its field and its cause", () => {
  for (const [text, message] of [
    [
      fixture("kruise").replace('"1.10"', "1.10"),
      /^f:12: .*tags\[0\]\.tag: without quotes, 1\.10 is the number 1\.1; write "1\.10"$/,
    ],
    [
      fixture("kruise").replace('"yes"', "yes"),
      /^f:5: .*labels\.gpu: without quotes, yes is the boolean true; write "yes"$/,
    ],
    [fixture("kubeedge").replace('"0.3"', "0.3"), /^f:10: .*failureTolerate: .* write "0\.3"$/],
    [fixture("kubeedge").replace("nodeNames: [edge-1]", ""), /give either nodeNames or labelSelector/],
    [job("").replace("image: nginx,", ""), /^f:4: ImagePullJob\/a: spec\.image: it is missing$/],
    [job("parallelism: 10%"), /spec\.parallelism: expected a whole number/],
    [job("selector: {names: [a], matchLabels: {a: b}}"), /by names or by labels, not both/],
    [job("").replace("v1beta1", "v2"), /^f:1: ImagePullJob is known in v1alpha1 and v1beta1, not in "v2"$/],
    [job("").replace("ImagePullJob", "imagepulljob"), /^f:2: "imagepulljob" is spelt ImagePullJob$/],
    ["just text", /^f:1: this is no Kubernetes object/],
  ]) {
    assert.match(run(text).errors.join("\n"), message);
  }
  assert.throws(() => run("a: 1\na: 2\n"), /f:2: this is not YAML or JSON: Map keys must be unique/);
});

test("input past a limit is refused", async () => {
  const bomb = (use) =>
    `a0: &a0 {k: 1}\n${Array.from({ length: 40 }, (_, n) => `a${n + 1}: &a${n + 1} ${use(`*a${n}, *a${n}`)}\n`).join("")}`;
  for (const [text, message] of [
    ["[".repeat(1e6), /nested more than 64 levels/],
    ["- ".repeat(1e5), /nested more than 64 levels/],
    ["a: &a [*a]", /an alias refers to itself/],
    [bomb((twice) => `[${twice}]`), /alias count/],
    [bomb((twice) => `{<<: [${twice}]}`), /alias count/],
    [`a: &a ${"x".repeat(1e5)}\nb: [${"*a,".repeat(200)}]`, /aliases expand to more than 16 MiB/],
  ]) {
    assert.throws(() => run(text), message);
  }
  const endless = async function* () {
    for (;;) yield Buffer.alloc(fileLimits.bytes / 4);
  };
  await assert.rejects(readText("f", endless()), /f: it has more than 16 MiB/);
  await assert.rejects(readText("f", Readable.from([Buffer.from("é", "latin1")])), /not UTF-8/);
});

test("with keepNamespaces, each team's objects stay in its namespace, under their names", () => {
  const fledged = `apiVersion: kubefledged.io/v1alpha2\nkind: ImageCache\nmetadata: {name: a}\nspec: {cacheSpec: [{images: [app:v1]}]}\n`;
  const jobs = [
    job("pullSecrets: [login], podSelector: {matchLabels: {app: a}}", "name: a, namespace: red"),
    job("parallelism: 2", "name: a, namespace: blue"),
  ];
  const { objects, notes, errors } = run([...jobs, fledged].join("---\n"), undefined, true);
  const podSelector = { matchLabels: { app: "a" } };
  assert.deepEqual(
    objects.map(({ metadata, spec }) => [metadata, spec]),
    [
      [
        { name: "a", namespace: "red" },
        { images: ["nginx"], podSelector, pullSecrets: [{ name: "login" }], concurrency: 1 },
      ],
      [
        { name: "a", namespace: "blue" },
        { images: ["nginx"], concurrency: 2 },
      ],
      [{ name: "a" }, { images: ["app:v1"] }],
    ],
  );
  assert.deepEqual([new Set(objects.map(({ kind }) => kind)), errors], [new Set(["NamespacedImageCache"]), []]);
  assert.match(notes.join("\n"), /nodeimage grant login -n red/);
  assert.doesNotMatch(notes.join("\n"), /metadata.namespace/);
  assert.equal(run(fledged, "green", true).objects[0].metadata.namespace, "green");
  assert.match(run([jobs[1], jobs[1]].join("---\n"), undefined, true).errors[0], /NamespacedImageCache\/blue\/a too/);
});
