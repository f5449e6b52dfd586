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
  return readImageSettings("/data", 1, join(dir, "config.toml"));
}

test("each version of the config keeps the settings in a table of its own", () => {
  const tables = [
    ["plugins.cri", "plugins.cri.containerd"],
    ['plugins."io.containerd.grpc.v1.cri"', 'plugins."io.containerd.grpc.v1.cri".containerd'],
    [images, images],
  ];
  for (const [registry, discard] of tables) {
    const text = `[${discard}]\ndiscard_unpacked_layers = true\n[${registry}.registry]\nconfig_path = "/certs"`;
    has(imageSettingsOf([parse(text)], 1), { registry: { configPath: "/certs" }, discardUnpackedLayers: true });
  }
});

test("with no config_path, mirrors come first, then the default of 2.2, then the transfer service's", () => {
  const transfer = '[plugins."io.containerd.transfer.v1.local"]\nconfig_path = "/transfer"\n';
  const mirrors = `[${images}.registry.mirrors."docker.io"]\nendpoint = ["https://mirror.test"]\n`;
  const pathOf = (text, minor) => imageSettingsOf([parse(text)], minor).registry.configPath;
  assert.deepEqual(
    [pathOf("", 1), pathOf(transfer, 1), pathOf("", 2), pathOf(mirrors, 2)],
    [undefined, "/transfer", "/etc/containerd/certs.d:/etc/docker/certs.d", undefined],
  );
});

test("TLS files get the names that CRI's status gives them", () => {
  const text = `[${images}.registry.configs."r.test".tls]\nca_file = "/ca"\ncert_file = "/cert"\nkey_file = "/key"`;
  const { configs } = imageSettingsOf([parse(text)], 1).registry;
  has(configs["r.test"].tls, { caFile: "/ca", certFile: "/cert", keyFile: "/key" });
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
  await assert.rejects(read(t, { "config.toml": 'imports = ["gone.toml"]' }), /gone\.toml, which .* does not exist/);
  await assert.rejects(
    read(t, { "config.toml": "\npassword = hunter2" }),
    /config\.toml, line 2: this is not TOML: [a-z ]+$/,
  );
});
