import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { testScope } from "../../test/support/scope.ts";
import { findAccess } from "./kubeconfig.ts";

const dir = testScope().tempDir();
function file(name, content) {
  writeFileSync(join(dir, name), content);
  return join(dir, name);
}
const config = (name, port) => `current-context: ${name}
clusters: [{name: shared, cluster: {server: "https://127.0.0.1:${port}"}}]
users: [{name: ${name}, user: {tokenFile: token}}]
contexts: [{name: ${name}, context: {cluster: shared, user: ${name}, namespace: ${name}}}]
`;

for (const encoding of ["utf8", "utf16le"]) {
  test(`a kubeconfig in ${encoding} may have a BOM and CRLF, and its paths start from its folder`, async () => {
    const kubeconfig = file(encoding, Buffer.from(`\uFEFF${config("a", 1).replaceAll("\n", "\r\n")}`, encoding));
    const { user, namespace } = await findAccess({ kubeconfig });
    assert.deepEqual([user.tokenFile, namespace], [join(dir, "token"), "a"]);
  });
}

test("the files of KUBECONFIG merge, and the first to give a name wins", async () => {
  const env = { KUBECONFIG: [join(dir, "absent"), file("a", config("a", 1)), file("b", config("b", 2))].join(":") };
  assert.equal((await findAccess({ env })).namespace, "a");
  const { cluster, namespace } = await findAccess({ env, context: "b" });
  assert.deepEqual([cluster.server, namespace], ["https://127.0.0.1:1", "b"]);
  await assert.rejects(findAccess({ env, context: "c" }), /has no context "c" \(it has: a, b\)/);
});

test("in a pod, the service account is used", async () => {
  file("token", "secret");
  file("namespace", "operators\n");
  const access = await findAccess({ env: { KUBERNETES_SERVICE_HOST: "::1" }, serviceAccountFolder: dir });
  assert.deepEqual([access.cluster.server, access.namespace], ["https://[::1]:443", "operators"]);
});

test("no credentials go to a server over plain HTTP", async () => {
  const plain = config("a", 1).replace("https:", "http:").replace("tokenFile: token", "token: secret, as: ann");
  const { user } = await findAccess({ kubeconfig: file("plain", plain) });
  assert.deepEqual([user.token, user.as], [undefined, "ann"]);
});

test("a bad kubeconfig is named with its fault, and never quoted", async () => {
  const load = (content) => findAccess({ kubeconfig: file("bad", content) });
  await assert.rejects(
    load("users:\n  token: s3cret: x"),
    ({ message }) => /bad:2: /.test(message) && !/s3cret/.test(message),
  );
  await assert.rejects(load("clusters: 3"), /not a valid kubeconfig: clusters/);
  await assert.rejects(load("clusters: [{name: a, cluster: {proxy-url: 'proxy:3128'}}]"), /proxy-url: not an http/);
  await assert.rejects(load(""), /no current-context/);
  await assert.rejects(findAccess({ env: { HOME: dir } }), /pass --kubeconfig/);
});
