// What a container sees: its command, user, network files and volumes.
import assert from "node:assert/strict";
import { chmodSync, mkdirSync, readdirSync, readFileSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { testScope } from "../../../test/support/scope.ts";
import { commandOf, expand, podVariables } from "./environment.ts";
import { readAccounts, resolveUser, signalNumber } from "./image-config.ts";
import { PodPaths } from "./layout.ts";
import { hostsFile, resolvConf } from "./network-files.ts";
import { filesOf } from "./volumes/content.ts";
import { PodVolumes } from "./volumes/pod-volumes.ts";
import { openSubPath } from "./volumes/sub-path.ts";

const pod = (spec) => ({ metadata: { name: "web", namespace: "shop" }, spec: { containers: [], ...spec } });
const sources = (more) => ({
  pod: pod(),
  configMaps: new Map(),
  secrets: new Map(),
  apiServer: new URL("https://[::1]"),
  ...more,
});

test("$(NAME) is expanded once, and only when it is known", () => {
  const variables = new Map(Object.entries({ A: "1", REF: "$(A)", EMPTY: "" }));
  const cases = {
    "$(A)$(A)": "11",
    "$$(A)": "$(A)",
    "$$$(A)": "$1",
    "$(REF)": "$(A)",
    "x$(EMPTY)": "x",
    "$(B) $A $(A": "$(B) $A $(A",
  };
  for (const [text, expected] of Object.entries(cases)) assert.equal(expand(text, variables), expected);
});

test("command and args override the image's entrypoint and arguments", () => {
  const line = (container, image = { Entrypoint: ["entry"], Cmd: ["cmd"] }) =>
    commandOf(container, image, new Map()).join(" ");
  const containers = [{}, { args: ["a"] }, { command: ["c"] }, { command: ["c"], args: ["a"] }];
  assert.deepEqual(
    containers.map((each) => line(each)),
    ["entry cmd", "entry a", "c", "c a"],
  );
  assert.equal(line({}, { Entrypoint: [""], Cmd: ["cmd"] }), "cmd");
  assert.throws(() => line({}, {}), /no command specified/);
});

test("a variable that cannot be had is named, and its value is not", () => {
  const secrets = new Map([["s", { data: { binary: btoa("top\0secret") } }]]);
  const variable = (key) =>
    podVariables({ env: [{ name: "V", valueFrom: { secretKeyRef: { name: "s", key } } }] }, sources({ secrets }));
  assert.throws(() => variable("constructor"), { message: "couldn't find key constructor in Secret shop/s" });
  assert.throws(() => variable("binary"), { message: "the value of V has a NUL byte, which no variable can hold" });
  assert.deepEqual([...podVariables({}, sources()).values()], ["::1", "443", "443"]);
});

test("the user comes from the image's own tables, unless the pod sets one", () => {
  const accounts = { passwd: "# note\r\nroot:x:0:0\r\napp:x:10:11\r\n", group: "staff:x:50:app\r\n" };
  const ids = (user, asked = {}) => Object.values(resolveUser(user, asked, accounts)).join(" ");
  assert.deepEqual(
    ["", "app", "10", "app:staff", "7:8"].map((user) => ids(user)),
    ["0 0 0", "10 11 11,50", "10 11 11,50", "10 50 50", "7 8 8"],
  );
  assert.equal(ids("app", { supplementalGroupsPolicy: "Strict", fsGroup: 3 }), "10 11 11,3");
  assert.equal(ids("app:staff", { runAsUser: 99 }), "99 0 0");
  assert.throws(() => ids("ghost"), /"ghost", which its \/etc\/passwd lacks/);
  assert.throws(() => ids("4294967296"), /lacks/);
  assert.throws(() => ids("root", { runAsNonRoot: true }), /runAsNonRoot/);
});

test("an absolute link to the tables stays within the image", (t) => {
  const root = testScope(t).tempDir();
  mkdirSync(join(root, "etc"));
  writeFileSync(join(root, "users"), "app:x:1:1");
  symlinkSync("/users", join(root, "etc/passwd"));
  assert.deepEqual(readAccounts(root), { passwd: "app:x:1:1", group: "" });
});

test("a stop signal is a name or a number", () => {
  assert.deepEqual([undefined, "SIGQUIT", "hup", "9", "SIGRTMIN+3"].map(signalNumber), [15, 3, 1, 9, 37]);
  assert.throws(() => signalNumber("SIGNOPE"), /not a signal/);
});

test("hosts and resolv.conf follow the pod's settings", () => {
  const own = { hosts: "127.0.0.1 localhost\n", resolvConf: "nameserver 192.0.2.53\nsearch lan\n" };
  const host = { ...own, addresses: ["192.0.2.1"], cluster_dns: ["192.0.2.10"], cluster_domain: "c" };
  const hostAliases = [{ ip: "192.0.2.7", hostnames: ["db"] }];
  assert.equal(
    hostsFile(pod({ subdomain: "all", hostAliases }), host),
    `${own.hosts}192.0.2.1\tweb.all.shop.svc.c\tweb\n192.0.2.7\tdb\n`,
  );
  assert.doesNotMatch(hostsFile(pod({}), { ...host, hosts: "192.0.2.9 private\n", ownNetwork: true }), /private/);
  const dnsConfig = { options: [{ name: "ndots", value: "2" }] };
  assert.equal(
    resolvConf(pod({ dnsConfig }), host),
    "search shop.svc.c svc.c c lan\nnameserver 192.0.2.10\noptions ndots:2\n",
  );
  assert.equal(resolvConf(pod({}), { ...host, cluster_dns: [] }), "search lan\nnameserver 192.0.2.53\n");
  assert.equal(resolvConf(pod({ dnsPolicy: "None", dnsConfig: { nameservers: ["::1"] } }), host), "nameserver ::1\n");
});

test("a subPath is made inside its volume, and a link out of it is refused", async (t) => {
  const [volume, other] = [testScope(t).tempDir(), testScope(t).tempDir()];
  await (await openSubPath(volume, "a/b")).close();
  assert.equal(statSync(join(volume, "a/b")).mode, statSync(volume).mode);
  symlinkSync(other, join(volume, "link"));
  for (const path of ["link", "link/new", "../x", "/x"]) await assert.rejects(openSubPath(volume, path), /leads out/);
  symlinkSync(join(other, "absent"), join(volume, "dangling"));
  await assert.rejects(openSubPath(volume, "dangling"), { message: /^cannot open or make a subPath .*: ENOENT$/ });
  assert.deepEqual(readdirSync(other), []);
});

test("a volume gets each new token, and keeps its files while a source is away", async (t) => {
  const paths = new PodPaths(testScope(t).tempDir());
  const projected = { sources: [{ serviceAccountToken: { path: "token" } }, { configMap: { name: "c" } }] };
  const spec = { volumes: [{ name: "v", projected }], containers: [{ volumeMounts: [{ name: "v" }] }] };
  const volumes = new PodVolumes(paths);
  const sync = (token, ...maps) =>
    volumes.sync(sources({ pod: pod(spec), configMaps: new Map(maps) }), async () => token);
  const folder = join(paths.memory, "volumes/v");
  const message = 'MountVolume.SetUp failed for volume "v" : configmap "c" not found';

  assert.deepEqual(await sync("first"), [{ message, blocks: true }]);
  assert.deepEqual(await sync("first", ["c", { data: { old: "1" } }]), []);
  assert.deepEqual(await sync("second", ["c", { data: { new: "2" } }]), []);
  assert.deepEqual(await sync("third"), [{ message, blocks: false }]);
  assert.equal(readFileSync(join(folder, "token"), "utf8"), "second");
  assert.deepEqual(
    readdirSync(folder)
      .map((name) => name.replace(/[0-9a-f]{32}/, "V"))
      .sort(),
    ["..V", "..data", "new", "token"],
  );
});

test("a token is private to the pod's one user, or to its group", async () => {
  const accessWith = async (securityContext, ...users) => {
    const containers = users.map((runAsUser) => (runAsUser ? { securityContext: { runAsUser } } : {}));
    const from = sources({ pod: pod({ securityContext, containers }) });
    const files = await filesOf({ sources: [{ serviceAccountToken: { path: "t" } }] }, from, async () => "token");
    return [files.get("t").mode, files.get("t").owner];
  };
  assert.deepEqual(await accessWith({ runAsUser: 7 }, undefined, 7), [0o600, 7]);
  assert.deepEqual(await accessWith({ runAsUser: 0 }, undefined), [0o600, 0]);
  assert.deepEqual(await accessWith({ runAsUser: 7 }, undefined, 8), [0o644, undefined]);
  assert.deepEqual(await accessWith({}, 7, undefined), [0o644, undefined]);
  assert.deepEqual(await accessWith({ fsGroup: 9 }, 7, 8), [0o600, undefined]);
});

test("an item's path is cleaned, and must name a file in the volume", async () => {
  const pathsOf = async (path) => {
    const files = await filesOf({ sources: [{ serviceAccountToken: { path } }] }, sources(), async () => "token");
    return [...files.keys()];
  };
  for (const path of ["a/b", "./a//b/"]) assert.deepEqual(await pathsOf(path), ["a/b"]);
  for (const path of ["", ".", "./", "././", "/", "/a", "../a", "a/../..", "./..data"]) {
    await assert.rejects(pathsOf(path), /is not a file's path/);
  }
});

test("an emptyDir whose making was cut short gets its mode, and later keeps a container's", async (t) => {
  const paths = new PodPaths(testScope(t).tempDir());
  const folder = join(paths.volumes, "v");
  const spec = (fsGroup) => ({
    securityContext: { fsGroup },
    volumes: [{ name: "v", emptyDir: {} }],
    containers: [{ volumeMounts: [{ name: "v" }] }],
  });
  const sync = (fsGroup) => new PodVolumes(paths).sync(sources({ pod: pod(spec(fsGroup)) }));
  const noGroup = -2;
  assert.equal((await sync(noGroup)).length, 1);
  assert.deepEqual(await sync(process.getgid()), []);
  assert.equal(statSync(folder).mode & 0o7777, 0o2777);
  chmodSync(folder, 0o700);
  await sync(process.getgid());
  assert.equal(statSync(folder).mode & 0o7777, 0o700);
});
