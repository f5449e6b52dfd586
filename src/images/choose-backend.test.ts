import assert from "node:assert/strict";
import { test } from "node:test";
import { chooseBackend } from "./choose-backend.ts";

const serving = (runtimeName) => ({ runtime: { socket: "/a.sock", runtimeName, runtimeVersion: "1" }, passedOver: [] });
const silent = (...sockets) => ({ passedOver: sockets.map(([socket, exists]) => ({ socket, exists, why: socket })) });

for (const [what, wanted, discovery, given, expected] of [
  ["containerd gets the fast path", "auto", serving("containerd"), false, ["containerd", "/a.sock"]],
  ["another runtime gets CRI", "auto", serving("cri-o"), false, ["cri", "/a.sock"]],
  ["the user's choice stands", "cri", serving("containerd"), false, ["cri", "/a.sock"]],
  ["a machine with no runtime gets the native store", "auto", silent(["/a", false]), false, ["native", undefined]],
  [
    "a runtime that is down is waited for",
    "auto",
    silent(["/k3s", true], ["/b", false]),
    false,
    ["containerd", "/k3s"],
  ],
  ["CRI-O that is down gets CRI", "auto", silent(["/run/crio/crio.sock", true]), false, ["cri", "/run/crio/crio.sock"]],
  ["a wrong endpoint never means the native store", "auto", silent(["/typo", false]), true, ["containerd", "/typo"]],
  [
    "a named backend waits at the usual socket",
    "cri",
    silent(["/k3s", false], ["/usual", false]),
    false,
    ["cri", "/usual"],
  ],
]) {
  test(what, () => {
    const { name, socket } = chooseBackend(wanted, discovery, given);
    assert.deepEqual([name, socket], expected);
  });
}
