import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { testScope } from "../../../../test/support/scope.ts";
import { readNetwork } from "./cni-config.ts";
import { addressesIn } from "./cni.ts";

function networkIn(t, files) {
  const [conf_dir, bin] = [testScope(t).tempDir(), testScope(t).tempDir()];
  writeFileSync(join(bin, "bridge"), "", { mode: 0o755 });
  for (const [name, text] of Object.entries(files)) writeFileSync(join(conf_dir, name), text);
  return readNetwork({ conf_dir, bin_dirs: [bin] });
}

const plugin = { type: "bridge", mtu: 1400 };
const list = (name, plugins = [plugin]) => JSON.stringify({ cniVersion: "1.0.0", name, plugins });

test("the network is the first file by name, as a list or as one plugin", async (t) => {
  const others = { "20-b.conflist": list("b"), "00-a.conflist.bak": "", ".00.conflist": "" };
  const first = await networkIn(t, { ...others, "10-a.conflist": `\uFEFF${list("a")}\r\n` });
  assert.deepEqual(first, { cniVersion: "1.0.0", name: "a", plugins: [plugin] });
  const single = await networkIn(t, {
    ...others,
    "10.conf": JSON.stringify({ cniVersion: "0.3.1", name: "a", ...plugin }),
  });
  assert.partialDeepStrictEqual(single, { cniVersion: "0.3.1", name: "a", plugins: [plugin] });
});

test("a network that cannot be used is refused with the cause, and its text is not quoted", async (t) => {
  const cases = [
    ['{\n"token": "hunter2",\n}', /a\.conflist is not JSON, at line 3 column 1$/],
    [`// ours\n${list("a")}`, /is not JSON: it must hold one object, and no comments$/],
    [list("a", []), /a\.conflist: plugins: /],
    [list("a", [{ type: "../bridge" }]), /plugins\.0\.type: expected a plugin's name/],
    [list("a", [{ type: "ptp" }]), /cannot find the CNI plugin ptp in /],
  ];
  for (const [text, reason] of cases) await assert.rejects(networkIn(t, { "a.conflist": text }), reason);
  await assert.rejects(networkIn(t, {}), /has no \.conflist/);
});

test("a pod has its own interface's first address of each family", () => {
  const ips = [
    { address: "192.0.2.1/24", interface: 0 },
    { address: "2001:db8::2/64", interface: 1 },
    { address: "192.0.2.2/24", interface: 1 },
    { address: "192.0.2.3/24" },
  ];
  assert.deepEqual(addressesIn({ interfaces: [{ name: "cni0" }, { name: "eth0" }], ips }), [
    "192.0.2.2",
    "2001:db8::2",
  ]);
  assert.deepEqual(addressesIn({ ip4: { ip: "192.0.2.4/24" } }), ["192.0.2.4"]);
  assert.deepEqual(addressesIn(undefined), []);
});
