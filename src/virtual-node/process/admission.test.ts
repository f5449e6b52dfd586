import assert from "node:assert/strict";
import { test } from "node:test";
import { refusal } from "./admission.ts";
import { shortage } from "./shortage.ts";

const sandbox = { isolation: "sandbox", limits: ["cpu", "memory"] };
const host = { isolation: "host", uid: 1000, gid: 1000, groups: [1000] };
const pod = (container = {}, spec = {}) => ({
  metadata: {},
  spec: { containers: [{ name: "main", ...container }], ...spec },
});
const secured = (securityContext) => pod({ securityContext });
const withVolume = (volume, ...mounts) =>
  pod(
    { volumeMounts: mounts.map((mount) => ({ name: "v", mountPath: "/v", ...mount })) },
    { volumes: [{ name: "v", ...volume }] },
  );

const neverSupported = {
  "spec.volumes[0].persistentVolumeClaim": withVolume({ persistentVolumeClaim: {} }),
  "spec.volumes[0].projected.sources[0].podCertificate": withVolume({
    projected: { sources: [{ podCertificate: {} }] },
  }),
  "volumeMounts[0].recursiveReadOnly": withVolume({ hostPath: {} }, { recursiveReadOnly: "Enabled" }),
  "volumeMounts[0].mountPropagation": withVolume({ hostPath: {} }, { mountPropagation: "Bidirectional" }),
  "spec.hostUsers": pod({}, { hostUsers: false }),
  "spec.setHostnameAsFQDN": pod({}, { setHostnameAsFQDN: true, subdomain: "all" }),
  "spec.hostnameOverride": pod({}, { hostnameOverride: "other" }),
  "spec.runtimeClassName": pod({}, { runtimeClassName: "gvisor" }),
  "spec.resources.limits": pod({}, { resources: { limits: { cpu: "1" } } }),
  "spec.securityContext.sysctls": pod({}, { securityContext: { sysctls: [{}] } }),
  "spec.securityContext.appArmorProfile": pod({}, { securityContext: { appArmorProfile: { type: "RuntimeDefault" } } }),
  "spec.initContainers[0].securityContext.seLinuxOptions": pod(
    {},
    { initContainers: [{ securityContext: { seLinuxOptions: { level: "s0" } } }] },
  ),
  "securityContext.seccompProfile": secured({ seccompProfile: { type: "Localhost" } }),
  "securityContext.capabilities (NET_RAWW)": secured({ capabilities: { drop: ["NET_RAWW"] } }),
  "securityContext.fieldOfTheFuture": secured({ fieldOfTheFuture: true }),
  "resources.limits.hugepages-2Mi": pod({ resources: { limits: { "hugepages-2Mi": "1Gi" } } }),
  "ports[0].hostPort": pod({ ports: [{ containerPort: 80, hostPort: 8080 }] }),
  "ports[0].hostIP": pod({ ports: [{ containerPort: 80, hostPort: 80, hostIP: "127.0.0.1" }] }),
};

const sandboxOnly = {
  "resources.limits.memory": pod({ resources: { limits: { memory: "1Gi" } } }),
  "resources.limits.cpu": pod({ resources: { limits: { cpu: "1" } } }),
  "spec.securityContext.runAsUser": pod({}, { securityContext: { runAsUser: 0 } }),
  "spec.securityContext.fsGroup": pod({}, { securityContext: { fsGroup: 5 } }),
  "containers[0].securityContext.runAsGroup": secured({ runAsGroup: 7 }),
  "securityContext.readOnlyRootFilesystem": secured({ readOnlyRootFilesystem: true }),
  "securityContext.allowPrivilegeEscalation": secured({ allowPrivilegeEscalation: false }),
  "securityContext.capabilities": secured({ capabilities: { drop: ["ALL"] } }),
  "securityContext.seccompProfile": secured({ seccompProfile: { type: "RuntimeDefault" } }),
  "volumeMounts[0].readOnly": withVolume({ hostPath: {} }, { readOnly: true }),
  "volumeMounts[1].mountPath": withVolume({ hostPath: {} }, {}, { mountPath: "/v/inner" }),
  "containers[0].tty": pod({ tty: true }),
};

const names = (refused, field) => assert.ok(refused?.message.includes(field), `${field}: ${refused?.message}`);

test("both modes name each field that no process node supports", () => {
  for (const [field, asked] of Object.entries(neverSupported))
    for (const mode of [sandbox, host]) names(refusal(asked, mode), field);
});

test("host isolation names each field that only a sandbox enforces", () => {
  for (const [field, asked] of Object.entries(sandboxOnly)) {
    assert.equal(refusal(asked, sandbox), undefined);
    names(refusal(asked, host), field);
  }
});

test("host isolation takes settings that the agent's user already meets", () => {
  assert.equal(refusal(secured({ runAsUser: 1000, runAsNonRoot: true }), host), undefined);
  assert.equal(refusal(withVolume({ secret: {} }, { readOnly: true }, { mountPath: "/v2" }), host), undefined);
  names(refusal(secured({ runAsNonRoot: true }), { ...host, uid: 0 }), "runAsNonRoot");
});

test("a sandbox refuses a limit whose controller the kernel lacks", () => {
  names(refusal(sandboxOnly["resources.limits.memory"], { ...sandbox, limits: ["cpu"] }), "resources.limits.memory");
});

test("a pod must fit beside the others, with its sidecars and its largest init container", () => {
  const asks = (cpu, more) => ({ resources: { requests: { cpu } }, ...more });
  const large = pod(asks("100m"), { initContainers: [asks("200m", { restartPolicy: "Always" }), asks("500m")] });
  assert.equal(shortage(large, [pod(asks("300m"))], { cpu: "1", pods: "2" }), undefined);
  assert.equal(shortage(large, [pod(asks("301m"))], { cpu: "1", pods: "2" }).reason, "OutOfcpu");
  assert.equal(shortage(pod(), [pod()], { pods: "1" }).reason, "OutOfpods");
});

test("requests made for the whole pod count in place of its containers'", () => {
  const whole = pod({ resources: { requests: { cpu: "100m" } } }, { resources: { requests: { cpu: "600m" } } });
  assert.equal(shortage(whole, [whole], { cpu: "1200m", pods: "2" }), undefined);
  assert.match(
    shortage(whole, [whole], { cpu: "1", pods: "2" }).message,
    /cpu, requested: 0.6, used: 0.6, capacity: 1$/,
  );
});

test("a hostPort is taken for its protocol and address, and needs a network of the pod's own to be mapped", () => {
  const asks = (port) => pod({ ports: [{ containerPort: 80, hostPort: 8080, ...port }] });
  const clashes = (a, b) => shortage(asks(a), [asks(b)], { pods: "2" })?.reason === "NodePorts";
  const [one, other] = [{ hostIP: "192.0.2.1" }, { hostIP: "192.0.2.2" }];
  assert.deepEqual([clashes({}, {}), clashes(one, {}), clashes({}, one), clashes(one, one)], [true, true, true, true]);
  assert.deepEqual([clashes(one, other), clashes({}, { protocol: "UDP" })], [false, false]);
  assert.equal(refusal(asks(one), { ...sandbox, ownNetwork: true }), undefined);
});
