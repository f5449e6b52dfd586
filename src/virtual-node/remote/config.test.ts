import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { testScope } from "../../../test/support/scope.ts";
import { readRemoteConfig } from "./config.ts";

const path = join(testScope().tempDir(), "nœud distant.toml");

function read(content) {
  writeFileSync(path, content);
  return readRemoteConfig(path);
}

const sample = `# A comment.
[local]
resync_period = "1h30m"

[remote]
kubeconfig_path = "/etc/remote.yaml"
resync_interval = "90s"

[pods]
env = [
  # Another.
  { name = "BANNER", value = """
two
lines""" },
]

[node.resources.allocatable]
cpu = 100
memory = "1024G"
"example.com/gpu" = "8"
`;

test("reads every key, whatever the line ends and with a byte order mark", async () => {
  const config = await read(sample);
  assert.deepEqual(config.local, { kubeconfig: undefined, resyncMs: 5_400_000 });
  assert.deepEqual(config.remote, { kubeconfig: "/etc/remote.yaml", resyncMs: 90_000 });
  assert.deepEqual(config.pods.env, [{ name: "BANNER", value: "two\nlines" }]);
  assert.deepEqual(config.node.resources.allocatable, { cpu: "100", memory: "1024G", "example.com/gpu": "8" });
  assert.deepEqual(await read(`\uFEFF${sample.replaceAll("\n", "\r\n")}`), config);
});

test("an empty file allows no privilege", async () => {
  const pods = { env: [], allow_privileged: false, allow_host_path: false, allow_host_namespaces: false };
  assert.deepEqual((await read("")).pods, pods);
});

test("an error names the line and the key, and quotes no value", async () => {
  for (const [from, to, expected] of [
    ["resync_interval", "resync", "line 7: remote.resync: unknown key"],
    ["[pods]", "[pod]", "line 9: pod: unknown key"],
    ['"90s"', '"90"', "line 7: remote.resync_interval: expected a duration"],
    ['"90s"', '"1ms"', 'line 7: remote.resync_interval: expected "1s" or more'],
    ['"1024G"', '"1024GB"', "line 19: node.resources.allocatable.memory: expected a quantity"],
    ["cpu = 100", "cpu = -1", "line 18: node.resources.allocatable.cpu: expected a quantity"],
    ["cpu =", '"c p u" =', 'line 18: node.resources.allocatable["c p u"]: '],
    ['name = "BANNER"', "name = 7", "line 12: pods.env[0].name: expected string"],
    ['"/etc/remote.yaml"', '"sesame', "line 6: "],
  ]) {
    await assert.rejects(read(sample.replace(from, to)), ({ message }) => {
      assert.ok(message.startsWith(`${path}, ${expected}`) && !message.includes("sesame"), message);
      return true;
    });
  }
});

test("a file that is missing, huge, deep or not UTF-8 is refused", async () => {
  await assert.rejects(readRemoteConfig(`${path}.absent`), /cannot read .*no such file/);
  await assert.rejects(read("#".repeat(70_000)), /more than 64 KiB/);
  await assert.rejects(read(`a = ${"[".repeat(20_000)}`), /line 1: .*nested/);
  await assert.rejects(read(Buffer.from("# é", "latin1")), /not UTF-8/);
});
