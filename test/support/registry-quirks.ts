// Seeded mixes of the odd things that real registries, caches and gateways do.
import { gzipSync } from "node:zlib";
import { choices } from "./choices.ts";
import { image, index, layer, noise } from "./image.ts";

const [manifests, blobs] = [{ kind: "manifest" }, { kind: "blob" }];
const redirect = (status, location) => ({ status, headers: { location } });
const byContainerd = ({ headers }) => headers["user-agent"]?.startsWith("containerd");

/** Demands the bearer token `t`, which the token server gives in `reply`. */
function bearer(front, challenge, reply) {
  front.inject(
    { path: "/token" },
    { status: 200, headers: { "content-type": "application/json" }, body: JSON.stringify(reply) },
  );
  const headers = { "www-authenticate": challenge.replace("REALM", `${front.origin}/token`) };
  front.inject(({ path, headers }) => path !== "/token" && headers.authorization !== "Bearer t", {
    status: 401,
    headers,
    body: "",
  });
}

/** One of each group at most, since those of a group would undo each other. */
const groups = [
  {
    "no digest header": ({ front }) => front.inject(manifests, { headers: { "docker-content-digest": undefined } }),
    "a charset in the type": ({ front, manifest }) =>
      front.inject({ name: "v1" }, { headers: { "content-type": `${manifest.mediaType}; charset=utf-8` } }),
    "no HEAD": ({ front }) => front.inject({ method: "HEAD" }, { status: 405 }),
    "manifests are redirected": ({ front, storage }) =>
      front.inject(manifests, ({ path }) => redirect(307, storage.origin + path)),
  },
  {
    "ranges are ignored": ({ front }) => front.inject(blobs, { requestHeaders: { range: undefined } }),
    "ranges are refused": ({ front }) => front.inject(({ range }) => range?.end < Infinity, { status: 416, body: "" }),
    "blobs have no length": ({ front }) => front.inject(blobs, { headers: { "content-length": undefined } }),
    "blobs are called HTML": ({ front, layers }) =>
      front.inject({ name: layers[0].digest }, { headers: { "content-type": "text/html" } }),
    "a layer is at a signed URL": ({ front, storage, layers, pick }) => {
      const status = pick([301, 302, 303, 307, 308]);
      front.inject({ name: layers[0].digest }, ({ path }) =>
        redirect(status, `${storage.origin}${path}?signature=a%2Fb+c`),
      );
    },
    "a layer is behind a relative redirect": ({ front, layers }) =>
      front.inject(
        ({ name, query }) => name === layers[0].digest && !query.hop,
        ({ name }) => redirect(302, `./${name}?hop=1`),
      ),
  },
  {
    "a token": ({ front }) =>
      bearer(front, 'Bearer realm="REALM",service="s",scope="repository:a:pull,push"', { token: "t" }),
    "an access_token, and a bare challenge": ({ front }) =>
      bearer(front, 'bearer realm="REALM"', { access_token: "t", expires_in: 0 }),
    "a token server with a query": ({ front }) =>
      bearer(front, 'Bearer service=s, realm="REALM?tenant=1"', { token: "t", extra: [] }),
    "connections close": ({ front }) => front.inject({}, { headers: { connection: "close" } }),
  },
];

/** These come alone. Each ends the pull, or leaves it to the runtime. */
const rare = {
  "the config is always compressed": ({ front, config }) =>
    front.inject(
      { name: config.digest },
      { status: 200, headers: { "content-encoding": "gzip" }, body: gzipSync(config.bytes) },
    ),
  "a layer is always compressed again": ({ front, layers: [{ digest, bytes }] }) =>
    front.inject({ name: digest }, { status: 200, headers: { "content-encoding": "gzip" }, body: gzipSync(bytes) }),
  "the tag is missing": ({ front }) => front.inject(manifests, { status: 404 }),
  "a layer is missing": ({ front, layers }) => front.inject({ name: layers[0].digest }, { status: 404 }),
  "a layer is corrupt": ({ front, layers }) => front.inject({ name: layers[0].digest }, { flipAt: 1000 }),
  "a login is needed": ({ front }) =>
    front.inject({}, { status: 401, headers: { "www-authenticate": 'Basic realm="r"' } }),
  "redirects loop": ({ front }) => front.inject(blobs, ({ path }) => redirect(307, path)),
  "other clients are turned away": ({ front }) => front.inject((request) => !byContainerd(request), { status: 400 }),
  "headers are huge": ({ front }) => front.inject({}, { headers: { "set-cookie": "x".repeat(40_000) } }),
};

/** Sets the quirks on the fault proxy `front`, which may redirect to `storage`. `manifest` is to be pushed as `v1`. */
export function quirkyRegistry(seed, front, storage) {
  const { pick, chance } = choices(seed);
  const format = pick(["oci", "docker"]);
  const compression = format === "oci" ? pick(["gzip", "zstd", "none"]) : "gzip";
  const contents = [300_000, 10].map((size) => [{ name: `data-${size}`, content: noise(size, seed) }]);
  const built = image(
    contents.map((entries) => layer(entries, { compression })),
    { format },
  );
  const manifest = chance(0.5) ? index([built], { format }) : built;

  const chosen = (chance(0.25) ? [rare] : groups.filter(() => chance(0.75))).map((group) =>
    pick(Object.entries(group)),
  );
  const combined = combining(front);
  for (const [, apply] of chosen) apply({ ...built, manifest, front: combined, storage, pick });
  return { manifest, id: built.config.digest, quirks: chosen.map(([name]) => name) };
}

/** On the proxy itself, a later fault's headers would replace those of an earlier one. */
function combining(proxy) {
  const headersOf = new WeakMap();
  const inject = (match, fault) =>
    proxy.inject(match, (request) => {
      const found = typeof fault === "function" ? fault(request) : fault;
      headersOf.set(request, { ...headersOf.get(request), ...found.headers });
      return { ...found, headers: headersOf.get(request) };
    });
  return { origin: proxy.origin, inject };
}
