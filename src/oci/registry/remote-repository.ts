import { totalLength } from "../blob/ranges.ts";
import { digestOf, type Digest } from "../digest.ts";
import { PullError } from "../pull-error.ts";
import { canonicalName, type Reference } from "../reference.ts";
import { getDocument, headBlob, headDocument, type WantedDocument } from "./documents.ts";
import { Download, type DownloadOptions } from "./download.ts";
import { signedUrl } from "./endpoint.ts";
import { Failover, type FailoverOptions } from "./failover.ts";
import type { BlobSink, Descriptor, Platform, Repository, ResolvedImage, ResolveOptions } from "./repository.ts";
import { resolveImage, type Fetched } from "./resolve.ts";
import type { Session } from "./session.ts";

/** A manifest may list any number for a layer, and each can cost a round of timeouts. */
const maxForeignUrls = 4;

export interface Route {
  /** Mirrors first. */
  sessions(): Promise<Session[]>;
  /** For a URL that a manifest names. It has no credentials. */
  foreignSession(url: URL): Session;
}

/** The hosts that have been asked for one blob. */
interface BlobHistory {
  readonly asked: Set<string>;
  /** Those that gave bytes since the digest was last wrong. */
  readonly suppliers: Set<string>;
  readonly distrusted: Set<string>;
  hosts: readonly string[];
}

export class RemoteRepository implements Repository {
  readonly #reference: Reference;
  readonly #route: Route;
  readonly #options: DownloadOptions;
  readonly #failover: Failover;
  readonly #target: WantedDocument;
  readonly #histories = new Map<Digest, BlobHistory>();
  #sessions: Promise<Session[]> | undefined;

  constructor(reference: Reference, route: Route, options: DownloadOptions & FailoverOptions) {
    this.#reference = reference;
    this.#route = route;
    this.#options = options;
    this.#failover = new Failover(options);
    const name = reference.digest ?? reference.tag ?? "latest";
    this.#target = { kind: "manifests", name, what: canonicalName(reference) };
  }

  async head(signal: AbortSignal): Promise<Digest> {
    return this.#failover.run(
      await this.#resolvers(),
      async (session) =>
        (await headDocument(session, this.#target, signal)) ??
        (await this.#getTarget(session, undefined, signal)).digest,
      signal,
    );
  }

  async resolve(
    platform: Platform,
    signal: AbortSignal,
    { cached, asContainerd = false }: ResolveOptions = {},
  ): Promise<ResolvedImage> {
    const fromCache = async (digest: Digest | undefined): Promise<Fetched | undefined> => {
      const bytes = digest && (await cached?.(digest));
      return digest && bytes && digestOf(bytes, digest) === digest ? { digest, bytes } : undefined;
    };
    // Docker Hub counts GETs and not HEADs, so a manifest that may be at hand is first asked for by HEAD.
    let rewritten = false;
    const fetchTarget = async (session: Session) => {
      rewritten = session.isRewritten;
      const stated = cached && (await headDocument(session, this.#target, signal));
      return (await fromCache(stated)) ?? this.#getTarget(session, stated, signal);
    };
    const root = await this.#failover.run(await this.#resolvers(), fetchTarget, signal);

    const name = this.#target.what;
    const image = await resolveImage(name, root, { platform, asContainerd }, async (kind, { digest, size }) => {
      const what = `${kind === "blobs" ? "the config" : "a manifest"} of ${name}`;
      const get = (session: Session) => getDocument(session, { kind, name: digest, what, size }, signal);
      const bytes = (await fromCache(digest))?.bytes ?? (await this.#failover.run(await this.#pullers(), get, signal));
      if (bytes.length === size) return bytes;
      throw new PullError("InvalidImage", `${what} has ${bytes.length} bytes, and is listed with ${size}`);
    });
    return { ...image, rewritten };
  }

  async has({ digest }: Descriptor, signal: AbortSignal): Promise<boolean> {
    try {
      return await this.#failover.run(await this.#pullers(), (session) => headBlob(session, digest, signal), signal);
    } catch (error) {
      if (error instanceof PullError && ["NotFound", "Unauthorized"].includes(error.reason)) return false;
      throw error;
    }
  }

  async download(blob: Descriptor, sink: BlobSink, signal: AbortSignal): Promise<void> {
    const urls = new Map((await this.#pullers()).map((session) => [session, session.url("blobs", blob.digest)]));
    for (const url of (blob.urls ?? []).flatMap((text) => signedUrl(text) ?? []).slice(0, maxForeignUrls)) {
      urls.set(this.#route.foreignSession(url), url);
    }
    const sessions = [...urls.keys()];
    const history = this.#historyOf(blob);
    history.hosts = sessions.map(({ endpoint }) => endpoint.host);
    const isDistrusted = ({ endpoint }: Session) => history.distrusted.has(endpoint.host);
    const remaining = () => totalLength(sink.missing());

    await this.#failover.run(
      sessions,
      async (session) => {
        const before = remaining();
        history.asked.add(session.endpoint.host);
        try {
          const url = urls.get(session) ?? session.url("blobs", blob.digest);
          await new Download(session, url, blob, sink, this.#options, signal).run();
        } finally {
          if (remaining() < before) history.suppliers.add(session.endpoint.host);
        }
      },
      signal,
      { remaining, isDistrusted },
    );
  }

  distrust(blob: Descriptor): boolean {
    const { asked, suppliers, distrusted, hosts } = this.#historyOf(blob);
    for (const host of suppliers) distrusted.add(host);
    suppliers.clear();
    return hosts.some((host) => !asked.has(host));
  }

  #historyOf({ digest }: Descriptor): BlobHistory {
    const history = this.#histories.get(digest) ?? {
      asked: new Set(),
      suppliers: new Set(),
      distrusted: new Set(),
      hosts: [],
    };
    this.#histories.set(digest, history);
    return history;
  }

  /**
   * A cache may answer a tag's GET with another image than the one `stated` in its HEAD, or with none. Refreshes and
   * containerd go by the HEAD, so it decides, unless the host has no such manifest.
   */
  async #getTarget(session: Session, stated: Digest | undefined, signal: AbortSignal): Promise<Fetched> {
    const get = async (name: string): Promise<Fetched> => {
      const bytes = await getDocument(session, { ...this.#target, name }, signal);
      return { digest: digestOf(bytes, stated ?? this.#reference.digest), bytes };
    };
    const got = await get(this.#target.name).catch((error: unknown) => {
      if (stated && !this.#reference.digest && error instanceof PullError && error.reason === "NotFound")
        return get(stated);
      throw error;
    });
    if (!stated || stated === got.digest) return got;
    try {
      return await get(stated);
    } catch (error) {
      if (error instanceof PullError && ["NotFound", "DigestMismatch"].includes(error.reason)) return got;
      throw error;
    }
  }

  async #resolvers(): Promise<Session[]> {
    if (this.#reference.digest) return this.#pullers();
    return (await this.#allSessions()).filter(({ endpoint }) => endpoint.canResolve);
  }

  async #pullers(): Promise<Session[]> {
    return (await this.#allSessions()).filter(({ endpoint }) => endpoint.canPull);
  }

  #allSessions(): Promise<Session[]> {
    return (this.#sessions ??= this.#route.sessions());
  }
}
