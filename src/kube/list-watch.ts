import { backoffDelay, type Backoff } from "../time/backoff.ts";
import { pause, type Clock } from "../time/clock.ts";
import { ApiError, hasStatus, retryAfterMs } from "./api-error.ts";
import type { KubeClient, ListOptions, Page, Selection } from "./client.ts";
import { versionOf, type KubeObject, type Resource } from "./resource.ts";

/** `listing`, any number of `page`s and `listed` give a whole snapshot, which replaces all that came before. */
export type Observation<T> =
  | { type: "listing" }
  | ({ type: "page" } & Page<T>)
  | { type: "listed"; resourceVersion: string }
  | { type: "watching" }
  | { type: "changed" | "deleted"; object: T }
  | { type: "failed"; error: unknown; retryInMs: number };

export interface ListWatchOptions extends Selection {
  pageSize?: number;
  backoff?: Backoff;
  /**
   * A watch that says nothing for this long is opened again. The server sends a bookmark each minute, so this
   * finds a dead connection where HTTP/2 pings cannot: behind a proxy that answers them, or over HTTP/1.1.
   */
  silenceMs?: number;
}

/** A watch that ends sooner than this with no event is a failure, so that such a server is not asked in a tight loop. */
const shortestWatchMs = 1000;

/** Lists, then watches, until `signal` aborts. It resumes after any failure, and lists again only when it must. */
export async function* listWatch<T extends KubeObject>(
  client: KubeClient,
  resource: Resource<T>,
  options: ListWatchOptions,
  clock: Clock,
  signal: AbortSignal,
): AsyncGenerator<Observation<T>> {
  const { backoff = { initialMs: 250, maxMs: 15_000 }, silenceMs = 150_000 } = options;
  let resourceVersion: string | undefined;
  let failures = 0;
  // A server whose etcd was restored accepts a version from its future, and then says nothing until it gets there.
  let sinceLastWord: "fine" | "an outage" | "an outage, then silence" = "fine";
  while (!signal.aborted) {
    let openedAt = Infinity;
    try {
      if (sinceLastWord === "an outage, then silence" && resourceVersion !== undefined) {
        if (await hasGoneBack(client, resource, { ...options, signal }, resourceVersion)) resourceVersion = undefined;
        sinceLastWord = "fine";
      }
      if (resourceVersion === undefined) {
        yield { type: "listing" };
        let listedVersion = "";
        for await (const page of client.pages(resource, { ...options, signal })) {
          listedVersion = page.resourceVersion;
          yield { type: "page", ...page };
        }
        resourceVersion = listedVersion;
        sinceLastWord = "fine";
        yield { type: "listed", resourceVersion };
      }
      // Watches end at different times, so that they spread over the API servers again.
      const timeoutSeconds = 300 + Math.floor(Math.random() * 300);
      const events = await client.watch(resource, { ...options, resourceVersion, timeoutSeconds, silenceMs, signal });
      openedAt = clock.monotonic();
      let eventful = false;
      yield { type: "watching" };
      for await (const { type, object } of events) {
        eventful = true;
        sinceLastWord = "fine";
        failures = 0;
        resourceVersion = object.metadata.resourceVersion;
        if (type !== "BOOKMARK") yield { type: type === "DELETED" ? "deleted" : "changed", object };
      }
      if (!eventful && clock.monotonic() - openedAt < shortestWatchMs) throw new Error("the watch ended at once");
      failures = 0;
    } catch (error) {
      if (signal.aborted) return;
      // Bookmarks are not promised, and a quiet resource may get none. A watch that lasted is no reason to back off.
      const lasted = clock.monotonic() - openedAt > silenceMs / 2;
      if (lasted) failures = 0;
      if (!lasted) sinceLastWord = "an outage";
      else if (sinceLastWord !== "fine") sinceLastWord = "an outage, then silence";
      if (cannotResume(error)) resourceVersion = undefined;
      const retryInMs = Math.max(backoffDelay(backoff, ++failures), Math.min(retryAfterMs(error) ?? 0, 60_000));
      yield { type: "failed", error, retryInMs };
      await pause(clock, retryInMs, signal);
    }
  }
}

async function hasGoneBack(
  client: KubeClient,
  resource: Resource,
  options: ListOptions,
  ours: string,
): Promise<boolean> {
  for await (const page of client.pages(resource, { ...options, pageSize: 1, metadataOnly: true })) {
    const [present, past] = [versionOf(page.resourceVersion), versionOf(ours)];
    return present !== undefined && past !== undefined && present < past;
  }
  return false;
}

/** Our version is older than the server's history, or newer than its present. */
function cannotResume(error: unknown): boolean {
  if (error instanceof ApiError && error.causes.some(({ reason }) => reason === "ResourceVersionTooLarge")) return true;
  return hasStatus(error, 410);
}
