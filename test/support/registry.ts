import { freePort, start } from "./process.ts";
import { until } from "./wait.ts";

/** A real registry on loopback, with no login. It needs no root. */
export async function startRegistry(scope) {
  const host = `127.0.0.1:${await freePort()}`;
  // In memory: with --disk, crane hashes the whole blob for every request, so ranges crawl.
  const program = start(scope, "crane", ["registry", "serve", "--address", host]);
  await until("the registry to answer", async () => (await fetch(`http://${host}/v2/`)).ok);
  return {
    host,
    program,
    /** Pushes an `image()` or `index()` as `name`, such as `team/app:v1`, and returns its full name. */
    async push(name, manifest) {
      await push(`http://${host}`, ...name.split(":"), manifest);
      return `${host}/${name}`;
    },
  };
}

export async function push(origin, repository, tag, manifest) {
  const base = `${origin}/v2/${repository}`;
  for (const child of manifest.manifests ?? []) await push(origin, repository, child.digest, child);
  for (const { digest, bytes } of manifest.config ? [manifest.config, ...manifest.layers] : []) {
    const started = await send("POST", `${base}/blobs/uploads/`);
    const location = new URL(started.headers.get("location"), origin);
    location.searchParams.set("digest", digest);
    await send("PUT", location, "application/octet-stream", bytes);
  }
  await send("PUT", `${base}/manifests/${tag}`, manifest.mediaType, manifest.bytes);
}

async function send(method, url, type = "text/plain", body?) {
  const response = await fetch(url, { method, body, headers: { "content-type": type } });
  const text = await response.text();
  if (!response.ok) throw new Error(`${method} ${url}: ${response.status} ${text}`);
  return response;
}
