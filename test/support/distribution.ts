// The Distribution registry, for what crane's lacks: logins, TLS, and large blobs served from disk.
import { createPrivateKey, randomUUID, sign, X509Certificate } from "node:crypto";
import { once } from "node:events";
import { readFile, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { createAuthority } from "./pki.ts";
import { freePort, start } from "./process.ts";
import { push } from "./registry.ts";
import { untilUp } from "./wait.ts";

/** The one account. `identityToken` is its refresh token at the token server. */
export const account = { username: "robot", password: "correct:horse-battery", identityToken: "refresh-of-robot" };

/** `account.password` in bcrypt, the only hash that the registry reads. */
const passwordHash = "$2b$04$nodeimagetestsaltvaluezRD4hODdTWu6L1Jh4Bt.5FADcIn5Nlm";

/** The content of a `.dockerconfigjson` or a `config.json` with one login. */
export function dockerConfig(host, { username, password } = account) {
  return JSON.stringify({ auths: { [host]: { auth: btoa(`${username}:${password}`) } } });
}

/**
 * Like `startRegistry`, with these options:
 * - `auth`: `"basic"` or `"token"`. With tokens, anyone may pull the repositories under `public/`.
 * - `tls`: `{cert, key}` files to serve HTTPS with, and `clientCa` to demand a client certificate.
 *
 * After `program` has been stopped, `launch()` starts another with the same address and storage.
 */
export async function startDistribution(scope, { auth, tls } = {}) {
  const dir = scope.tempDir();
  const storage = join(dir, "storage");
  const tokenServer = auth === "token" ? await startTokenServer(scope) : undefined;
  const htpasswd = join(dir, "htpasswd");
  await writeFile(htpasswd, `${account.username}:${passwordHash}\n`);

  async function serve({ auth, tls }) {
    const host = `127.0.0.1:${await freePort()}`;
    const file = join(dir, `${randomUUID()}.json`);
    const config = {
      version: "0.1",
      log: { accesslog: { disabled: true } },
      storage: { filesystem: { rootdirectory: storage } },
      http: {
        addr: host,
        tls: tls && { certificate: tls.cert, key: tls.key, clientcas: tls.clientCa && [tls.clientCa] },
      },
      auth: { basic: { htpasswd: { realm: "test", path: htpasswd } }, token: { token: tokenServer?.settings } }[auth],
    };
    await writeFile(file, JSON.stringify(config));
    async function launch() {
      const program = start(scope, "docker-registry", ["serve", file]);
      await untilUp("the registry", program, () => program.stderr.includes("listening on"));
      return program;
    }
    return { host, program: await launch(), launch };
  }

  // Pushes go through an open twin on the same storage.
  const [registry, twin = registry] = await Promise.all([serve({ auth, tls }), auth || tls ? serve({}) : undefined]);
  return {
    ...registry,
    storage,
    tokenServer,
    async push(name, manifest) {
      await push(`http://${twin.host}`, ...name.split(":"), manifest);
      return `${registry.host}/${name}`;
    },
  };
}

async function startTokenServer(scope) {
  const authority = await createAuthority(scope.tempDir());
  const key = createPrivateKey(await readFile(authority.key));
  const x5c = [new X509Certificate(await readFile(authority.cert)).raw.toString("base64")];
  const [issuer, service] = ["test-issuer", "test-registry"];
  const requests = [];

  function issue(repository) {
    const now = Math.floor(Date.now() / 1000);
    const access = repository ? [{ type: "repository", name: repository, actions: ["pull"] }] : [];
    const claims = { iss: issuer, aud: service, nbf: now, exp: now + 3600, jti: randomUUID(), access };
    const signed = [{ typ: "JWT", alg: "ES256", x5c }, claims]
      .map((part) => Buffer.from(JSON.stringify(part)).toString("base64url"))
      .join(".");
    return `${signed}.${sign("sha256", Buffer.from(signed), { key, dsaEncoding: "ieee-p1363" }).toString("base64url")}`;
  }

  const server = createServer(async (request, response) => {
    const isOAuth = request.method === "POST";
    const fields = new URLSearchParams(isOAuth ? await text(request) : request.url.split("?")[1]);
    const repository = fields.get("scope")?.split(":")[1];
    const basic = ({ username, password }) => `Basic ${btoa(`${username}:${password}`)}`;
    const offered = isOAuth
      ? (fields.get("refresh_token") ?? basic(Object.fromEntries(fields)))
      : request.headers.authorization;
    const expected = fields.has("refresh_token") ? account.identityToken : basic(account);
    const refused = (offered && offered !== expected) || fields.get("service") !== service;
    const token = refused ? undefined : issue(offered || repository?.startsWith("public/") ? repository : undefined);
    requests.push({ method: request.method, repository, token });
    response.writeHead(refused ? 401 : 200).end(JSON.stringify(isOAuth ? { access_token: token } : { token }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  scope.defer(() => server.close().closeAllConnections());

  const realm = `http://127.0.0.1:${server.address().port}/token`;
  return {
    settings: { realm, service, issuer, rootcertbundle: authority.cert },
    /** Each is `{method, repository, token}`, with no token if it was refused. */
    requests,
    /** A ready-made registry token that may pull `repository`. */
    issue,
  };
}
