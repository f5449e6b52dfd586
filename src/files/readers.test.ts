// Every kind of file that people give us, in every way that they save it, through the code that really reads it.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { closeSync, mkdirSync, openSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { describe, test } from "node:test";
import { parse } from "yaml";
import { createAuthority } from "../../test/support/pki.ts";
import { never } from "../../test/support/pulling.ts";
import { testScope } from "../../test/support/scope.ts";
import { readImageSettings } from "../images/containerd/config-file.ts";
import { CredentialSource } from "../kube/credentials.ts";
import { findAccess } from "../kube/kubeconfig.ts";
import { parsePullSecret } from "../oci/credentials/docker-config.ts";
import { readProviderConfig } from "../oci/credentials/provider-config.ts";
import { userCredentials } from "../oci/credentials/user-credentials.ts";
import { digestOf } from "../oci/digest.ts";
import { parseReference } from "../oci/reference.ts";
import { readHostFolders } from "../oci/registry/hosts-toml.ts";
import { loadTls } from "../oci/registry/tls.ts";
import { systemClock } from "../time/clock.ts";
import { readRemoteConfig } from "../virtual-node/remote/config.ts";
import { parseManifests } from "./manifests.ts";
import { readTextFile } from "./text.ts";

const scope = testScope();
const pem = readFileSync((await createAuthority(scope.tempDir())).cert, "utf8");
const dockerConfig = '{\n  "auths": {"a.test": {"username": "ann", "password": "sécret"}}\n}\n';
const credentials = (cluster, user) => new CredentialSource({ cluster, user, namespace: "" }, systemClock).current();

const kinds = {
  kubeconfig: {
    syntax: "yaml",
    text: `current-context: a
clusters: [{name: a, cluster: {server: "https://127.0.0.1:1"}}]
users:
  - name: a
    user:
      token: sécret
contexts: [{name: a, context: {cluster: a, user: a}}]
`,
    read: async (kubeconfig) => (await findAccess({ kubeconfig })).user.token,
  },
  "a kubeconfig's token file": {
    text: "sécret\n",
    read: async (tokenFile) => (await credentials({}, { tokenFile })).headers.authorization,
    expected: "Bearer sécret",
  },
  "a kubeconfig's CA file": {
    text: pem,
    read: async (file) => (await credentials({ "certificate-authority": file }, {})).tls.ca,
    expected: pem.trim(),
  },
  "a registry's CA file": {
    text: pem,
    read: async (file) => (await loadTls({ caFiles: [file] })).version,
    expected: digestOf(JSON.stringify([[pem], null, null])),
  },
  "Docker config": {
    name: "config.json",
    text: dockerConfig,
    read: async (file) =>
      (await userCredentials(parseReference("a.test/b"), never, { env: { DOCKER_CONFIG: dirname(file) } }))[0].password,
  },
  "pull Secret": {
    isFile: false,
    text: dockerConfig,
    read: (file) => parsePullSecret({ ".dockerconfigjson": readFileSync(file, "base64") }, "s")[0].credential.password,
  },
  "credential provider config": {
    syntax: "yaml",
    text: `kind: CredentialProviderConfig
providers:
  - name: login
    apiVersion: credentialprovider.kubelet.k8s.io/v1
    matchImages: ["*.test"]
    defaultCacheDuration: 1h
    args: [sécret]
`,
    read: async (file) => (await readProviderConfig(file)).flatMap(({ args }) => args).join(),
  },
  "hosts.toml": {
    name: "hosts.toml",
    syntax: "toml",
    text: '[host."https://mirror.test".header]\nkey = """\nsécret"""\n',
    read: async (file) => (await readHostFolders([dirname(dirname(file))], "a.test"))[0].headers.key,
  },
  "containerd's config": {
    syntax: "toml",
    text: 'version = 3\n[plugins."io.containerd.cri.v1.images".registry]\nconfig_path = "sécret"\n',
    read: async (file) => (await readImageSettings("/var/lib/containerd", 1, file)).registry.configPath,
  },
  "a node's TOML": {
    syntax: "toml",
    text: '[remote]\nkubeconfig_path = "sécret"\n',
    read: async (file) => (await readRemoteConfig(file)).remote.kubeconfig,
  },
};

const windows = (text) => `\uFEFF${text.replaceAll("\n", "\r\n")}`;
const encodings = {
  clean: (text) => text,
  "BOM and CRLF": windows,
  "UTF-16": (text) => Buffer.from(windows(text), "utf16le"),
  "UTF-16, big-endian": (text) => Buffer.from(windows(text), "utf16le").swap16(),
};
const comments = (text) => `# é\n\n${text.replace("\n", " # more\n")}\n# no line end`;
const forms = {
  toml: { comments },
  yaml: {
    comments,
    "empty documents": (text) => `---\n# nothing\n---\n${text}...\n---\n`,
    "a List": (text) => `kind: List\nitems:\n-\n${text.replaceAll(/^/gm, "  ")}`,
  },
};
const endless = { toml: `a = ${"[".repeat(20_000)}`, yaml: "[".repeat(20_000) };
const broken = { toml: "\nkey = hunter2", yaml: "\nkey: *hunter2" };

function place(name = "file") {
  const folder = join(scope.tempDir(), "Zoë's files", "a.test");
  mkdirSync(folder, { recursive: true });
  return join(folder, name);
}

for (const [kind, { name, syntax, text, read, expected = "sécret", isFile = true }] of Object.entries(kinds)) {
  const readMade = async (make) => {
    const file = place(name);
    make(file);
    return read(file);
  };
  const readSaved = (content) => readMade((file) => writeFileSync(file, content));

  describe(kind, () => {
    test("means the same however it was saved", async () => {
      for (const [form, save] of Object.entries({ ...encodings, ...forms[syntax] })) {
        assert.equal(await readSaved(save(text)), expected, form);
      }
    });

    if (isFile) {
      test("is refused if it has no end, or is a pipe with no writer", async () => {
        await assert.rejects(
          readMade((file) => symlinkSync("/dev/zero", file)),
          /cannot read .*Zoë.*: it has more than (16 MiB|64 KiB)$/,
        );
        await assert.rejects(
          readMade((file) => execFileSync("mkfifo", [file])),
          /cannot read .*Zoë.*: it is a pipe that nothing writes to$/,
        );
      });
    }

    if (syntax) {
      test("is refused by its line if it is too deep or broken, and is not quoted", async () => {
        await assert.rejects(readSaved(endless[syntax]), /(:|line )1: .*nested/);
        await assert.rejects(readSaved(broken[syntax]), /(:|line )2: (?!.*hunter2)/);
      });
    }
  });
}

test("a kubeconfig's documents merge as its files do", async () => {
  const { text, read } = kinds.kubeconfig;
  const file = place();
  writeFileSync(file, `${text.replace("contexts:", "---\ncontexts:")}---\n${text.replace("sécret", "later")}`);
  assert.equal(await read(file), "sécret");
});

test("a Docker config with a comment is refused by its line, as Docker refuses it", async () => {
  const file = place("config.json");
  writeFileSync(file, dockerConfig.replace("\n", "\n// hunter2\n"));
  await assert.rejects(kinds["Docker config"].read(file), /not JSON at line 2 (?!.*hunter2).*comments/);
});

test("a pipe is read until its writer has ended", async () => {
  const file = place();
  execFileSync("mkfifo", [file]);
  const writer = openSync(file, "r+");
  // More than a pipe holds, so the last write can only follow the first read.
  const text = "x".repeat(100_000);
  const reading = readTextFile(file);
  await writeFile(file, text);
  closeSync(writer);
  assert.equal(await reading, text);
});

test("YAML's anchors and merge keys mean what the library takes them to", () => {
  for (const text of [
    "a: &x {k: 1}\nb: *x\nc: &x [2]\nd: *x",
    "a: &a {k: 1, l: 1}\nb: &b {k: 2, m: 2}\nc: {l: 3, <<: [*a, *b], m: 3}",
    'a: {"<<": {k: 1}, <<x: 2}\n__proto__: {b: [yes, 0x10, 1.5, x: z]}',
    "a: &a [&b 1, *b]\nb: &b 2\nc: *a",
  ]) {
    assert.deepEqual(parseManifests("f", text)[0].value, parse(text, { version: "1.1" }), text);
  }
  for (const [text, message] of [
    ["a:\n  - b: 1\n    'b': 2", /f:3: .*keys must be unique/],
    ['{"a": {"1": 1,\n1: 2}}', /f:2: .*keys must be unique/],
    ["a: &a 1\n---\nb: *a", /f:3: an alias has no anchor/],
    ["a: &a {<<: *a}", /an alias refers to itself/],
    ["a: {<<: 1}", /f:1: only mappings can be merged/],
    [`${"[".repeat(65)}${"]".repeat(65)}`, /nested more than 64 levels/],
  ]) {
    assert.throws(() => parseManifests("f", text), message);
  }
});
