import assert from "node:assert/strict";
import { image, layer, noise } from "../image.ts";
import { attemptPull, never, startPull } from "../pulling.ts";
import { summary } from "../tree.ts";
import { lookInto } from "./runtime.ts";
import { startSocketProxy } from "./socket-proxy.ts";

/** A three-layer image that shares nothing with that of another seed, and what a container must see of it. */
export function layeredImage(seed) {
  const content = noise(300_000, seed);
  return {
    manifest: image([
      layer([{ name: "gone" }, { name: "data", content }]),
      [{ name: ".wh.gone" }, { name: "top", content: `under ${seed}` }],
      [{ name: "top", content: `top ${seed}` }],
    ]),
    assertTree: (tree) =>
      assert.deepEqual(
        Object.entries(tree).map(([path, file]) => [path, file.content]),
        [
          ["/data", summary(content)],
          ["/top", summary(Buffer.from(`top ${seed}`))],
        ],
      ),
  };
}

/**
 * For each seed, sends SIGKILL to a pull at one of its calls to containerd, just before the call or up to 20 ms
 * after. containerd must then hold the whole image or none, and the next pull must finish and leave nothing.
 */
export async function killDuringHandOver(scope, { containerd, registry }, seeds) {
  const node = await lookInto(scope, containerd);
  let onCall;
  const proxy = await startSocketProxy(scope, containerd.socket, (method) => onCall(method));
  const flags = (socket) => [
    "--backend",
    "containerd",
    "--runtime-endpoint",
    socket,
    "--containerd-config",
    containerd.configFile,
  ];

  const changing = (method) => /Write|Prepare|Commit|PullImage|Leases\/(Create|Delete)/.test(method);
  let calls = 0;
  onCall = (method) => changing(method) && calls++;
  const counted = await attemptPull([
    await registry.push("killed:count", layeredImage("count").manifest),
    ...flags(proxy),
  ]);
  assert.equal(counted.code, 0, counted.stderr);

  for (const seed of seeds) {
    const { manifest, assertTree } = layeredImage(seed);
    const name = await registry.push(`killed:${seed}`, manifest);
    const [which, when] = noise(2, `kill ${seed}`);
    let left = which % calls;
    const victim = startPull(scope, [name, ...flags(proxy)]);
    onCall = async (method) => {
      if (!changing(method) || left-- !== 0) return;
      if (when % 3 === 0) await victim.stop("SIGKILL");
      else setTimeout(() => victim.stop("SIGKILL"), when % 20);
    };
    // After its last call, a pull can finish before the signal.
    assert.ok(["SIGKILL", 0].includes(await victim.exited), victim.stderr);
    assert.ok(left < 0, `seed ${seed} never reached its call`);

    await node.collectGarbage();
    if (await node.cri.imageStatus(name, never)) assertTree(await node.tree(name));
    const { code, stderr } = await attemptPull([name, ...flags(containerd.socket)]);
    assert.equal(code, 0, `seed ${seed}: ${stderr}`);
    await node.collectGarbage();
    assertTree(await node.tree(name));
    assert.deepEqual(await node.leftovers(), [], `seed ${seed}`);
  }
}
