import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { parse } from "smol-toml";
import { testScope } from "../../../test/support/scope.ts";
import { imageSettingsOf, readImageSettings } from "./config-file.ts";

const has = assert.partialDeepStrictEqual;
const images = 'plugins."io.containerd.cri.v1.images"';
const configPath = (path) => `[${images}.registry]\nconfig_path = "${path}"\n`;

function read(t, files) {
  const dir = join(testScope(t).tempDir(), "réglages du nœud");
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(dir, name)), { recursive: true });
    writeFileSync(join(dir, name), text);
  }
  return readImageSettings("/data", [2, 1, 0], join(dir, "config.toml"));
}

const older = 'plugins."io.containerd.grpc.v1.cri"';
const settingsOf = (release, ...texts) =>
  imageSettingsOf(
    texts.map((text) => parse(text)),
    release,
  );
const pathOf = (release, ...texts) => settingsOf(release, ...texts).registry.configPath;

test("an older table counts only where that release migrates it", () => {
  const old = (version, table = older) =>
    `${version ? `version = ${version}` : ""}\n[${table}.registry]\nconfig_path = "/old"\n`;
  for (const [files, until22, from23] of [
    [[old(2)], "/old", "/old"],
    [[old(2) + configPath("/new")], "/old", "/old"],
    [[old(3) + configPath("/new")], "/new", "/old"],
    [[old(4) + configPath("/new")], "/new", "/new"],
    [[old(0, "plugins.cri") + configPath("/new")], "/new", "/old"],
    [[old(2, "plugins.cri") + configPath("/new")], "/new", "/new"],
    [[`version = 3\n${configPath("/new")}`, old(2)], "/old", "/old"],
    [[old(2), configPath("/new")], "/old", "/new"],
  ]) {
    assert.deepEqual(
      [2, 3].map((minor) => pathOf([2, minor], ...Array.from(files))),
      [until22, from23],
      files.join("\n"),
    );
  }
});

test("the older discard_unpacked_layers is migrated only beside a runtime", () => {
  const text = `version = 2\n[${older}.containerd]\ndiscard_unpacked_layers = true\n`;
  const discards = (more) => settingsOf([2, 1, 0], text + more).discardUnpackedLayers;
  assert.deepEqual([discards(""), discards(`[${older}.containerd.runtimes.runc]`)], [false, true]);
});

test("the transfer service reads neither its own config_path nor a list, such as the default of 2.2", () => {
  const local = `[${images}]\nuse_local_image_pull = true\n`;
  const mirrors = `[${images}.registry.mirrors."docker.io"]\nendpoint = ["https://mirror.test"]\n`;
  for (const [release, text, expected] of [
    [[2, 1], '[plugins."io.containerd.transfer.v1.local"]\nconfig_path = "/transfer"', undefined],
    [[2, 0], configPath("/a:/b"), "/a:/b"],
    [[2, 1], configPath("/a:/b"), undefined],
    [[2, 1], local + configPath("/a:/b"), "/a:/b"],
    [[2, 1], local, undefined],
    [[2, 2], "", undefined],
    [[2, 2], local, "/etc/containerd/certs.d:/etc/docker/certs.d"],
    [[2, 2], mirrors, undefined],
  ]) {
    assert.equal(pathOf(release, text), expected, `${release.join(".")} ${text}`);
  }
});

test("containerd 2 has a host's login and no longer its TLS table", () => {
  const text = `[${images}.registry.configs."r.test"]\ntls = { insecure_skip_verify = true }\nauth = { username = "me" }`;
  has(settingsOf([2, 1], text).registry.configs["r.test"], { tls: null, auth: { username: "me" } });
});

test("imports are relative, sorted and may form a loop; later files win; a BOM and CRLF change nothing", async (t) => {
  const settings = await read(t, {
    "config.toml": `\uFEFF# ours\r\nimports = ["conf.d/*.toml"]\r\n[${images}]\r\ndiscard_unpacked_layers = true\r\n`,
    "conf.d/b.toml": `imports = ["../config.toml"]\n${configPath("/b")}`,
    "conf.d/a.toml": configPath("/a"),
    "conf.d/empty.toml": "",
  });
  has(settings, { registry: { configPath: "/b" }, discardUnpackedLayers: true });
});

test("a file that is missing or broken is named, and never quoted", async (t) => {
  await assert.rejects(read(t, {}), /config\.toml does not exist/);
  const system = 'disabled_plugins = ["io.containerd.grpc.v1.cri"]';
  await assert.rejects(read(t, { "config.toml": system }), /config\.toml turns CRI off/);
  await assert.rejects(read(t, { "config.toml": 'imports = ["gone.toml"]' }), /gone\.toml, which .* does not exist/);
  await assert.rejects(
    read(t, { "config.toml": "\npassword = hunter2" }),
    /config\.toml, line 2: this is not TOML: [a-z ]+$/,
  );
});
