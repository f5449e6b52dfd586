// Field numbers: containerd's api/services/content/v1/content.proto.
import type { Digest } from "../../../oci/digest.ts";
import { retry } from "../../../time/backoff.ts";
import { service } from "../../runtime/connection.ts";
import { GrpcError, hasStatus, unless } from "../../runtime/grpc-error.ts";
import { bytes, empty, enumeration, integer, message, repeated, string } from "../../runtime/protobuf.ts";
import { stringMap, timestamp, type Input, type ValueOf } from "../../runtime/protobuf.ts";
import { fieldMask, labelMask, listRequest, type Filters, type Labels, type Session } from "./session.ts";

const info = message({ digest: [1, string], size: [2, integer], createdAt: [3, timestamp], labels: [5, stringMap] });
const oneInfo = message({ info: [1, info] });
const ingest = message({
  startedAt: [1, timestamp],
  updatedAt: [2, timestamp],
  ref: [3, string],
  offset: [4, integer],
  total: [5, integer],
});
const writeRequest = message({
  action: [1, enumeration(["stat", "write", "commit"])],
  ref: [2, string],
  total: [3, integer],
  expected: [4, string],
  offset: [5, integer],
  data: [6, bytes],
  labels: [7, stringMap],
});

const method = service("containerd.services.content.v1.Content");
const methods = {
  info: method("Info", message({ digest: [1, string] }), oneInfo),
  update: method("Update", message({ info: [1, info], mask: [2, fieldMask] }), oneInfo),
  read: method("Read", message({ digest: [1, string], offset: [2, integer] }), message({ data: [2, bytes] })),
  listStatuses: method("ListStatuses", listRequest, message({ ingests: [1, repeated(ingest)] })),
  write: method("Write", writeRequest, message({ offset: [4, integer] })),
  abort: method("Abort", message({ ref: [1, string] }), empty),
};

export type ContentInfo = ValueOf<typeof info>;
/** A write that has not been committed. */
export type Ingest = ValueOf<typeof ingest>;

export interface BlobWrite {
  /** Names the ingest. A later write with the same ref resumes it; only one can be open at a time. */
  readonly ref: string;
  readonly digest: Digest;
  readonly size: number;
  readonly labels?: Labels;
  /**
   * The blob's bytes from `offset` on. A chunk's buffer may be reused once the next chunk is asked for.
   * Each chunk costs containerd a transaction and some file reads, so aim for a mebibyte.
   */
  readonly source: (offset: number) => AsyncIterable<Uint8Array> | Iterable<Uint8Array>;
}

/** An ingest that no other client can open meanwhile. */
export interface OpenIngest {
  /** What an earlier writer left in it. */
  readonly offset: number;
  abort(): Promise<void>;
  close(): void;
}

const maxMessageBytes = 1 << 20;
/** containerd unlocks a ref a moment after its writer has gone. */
const whileLocked = { backoff: { initialMs: 10, maxMs: 2000 }, attempts: 10, retryIf: isLocked };

export class Content {
  readonly #session: Session;

  constructor(session: Session) {
    this.#session = session;
  }

  async info(digest: Digest, signal: AbortSignal): Promise<ContentInfo | undefined> {
    return (await unless("NotFound", this.#session.call(methods.info, { digest }, signal)))?.info;
  }

  /** Leaves other labels alone. An empty value removes a label. */
  async updateLabels(digest: Digest, labels: Labels, signal: AbortSignal): Promise<ContentInfo> {
    return (await this.#session.call(methods.update, { info: { digest, labels }, mask: labelMask(labels) }, signal))
      .info;
  }

  /** Fails with `NotFound`. The caller sets the pace, so only `signal` limits its time. */
  async *read(digest: Digest, signal: AbortSignal, offset = 0): AsyncGenerator<Uint8Array> {
    const { connection, headers } = this.#session;
    const replies = connection.stream(methods.read, { digest, offset }, signal, { headers, timeoutMs: Infinity });
    for await (const { data } of replies) yield data;
  }

  /**
   * Stores a blob, which containerd checks against its size and digest (`FailedPrecondition`).
   * One that `existed` gets the labels and joins the lease all the same.
   */
  async write(blob: BlobWrite, signal: AbortSignal): Promise<"written" | "existed"> {
    try {
      await retry(() => this.#upload(blob, signal), { ...whileLocked, signal });
      return "written";
    } catch (error) {
      // The next write must not resume from wrong bytes.
      if (hasStatus(error, "FailedPrecondition")) await this.abort(blob.ref, signal);
      if (!hasStatus(error, "AlreadyExists")) throw error;
    }
    await this.abort(blob.ref, signal);
    if (blob.labels && Object.keys(blob.labels).length > 0) await this.updateLabels(blob.digest, blob.labels, signal);
    return "existed";
  }

  /**
   * Opens an ingest and writes nothing. containerd closes it after `lifeMs`. Undefined if another client has it open
   * at each of `attempts`, or if the blob is there.
   */
  async open(
    { ref, digest, size }: Pick<BlobWrite, "ref" | "digest" | "size">,
    { lifeMs, attempts }: { lifeMs: number; attempts: number },
    signal: AbortSignal,
  ): Promise<OpenIngest | undefined> {
    const { connection, headers } = this.#session;
    const stat = { action: "stat", ref, total: size, expected: digest } as const;
    const begin = () => connection.begin(methods.write, stat, signal, { headers, timeoutMs: lifeMs });
    try {
      const backoff = { initialMs: 1, maxMs: 2 };
      const { reply, cancel } = await retry(begin, { backoff, attempts, retryIf: isLocked, signal });
      return { offset: reply.offset, abort: () => this.abort(ref, AbortSignal.timeout(lifeMs)), close: cancel };
    } catch (error) {
      if (isLocked(error) || hasStatus(error, "AlreadyExists")) return undefined;
      throw error;
    }
  }

  async listStatuses(filters: Filters, signal: AbortSignal): Promise<Ingest[]> {
    return (await this.#session.call(methods.listStatuses, { filters }, signal)).ingests;
  }

  /** Discards an ingest. One that is absent is no error. */
  async abort(ref: string, signal: AbortSignal): Promise<void> {
    await unless("NotFound", this.#session.call(methods.abort, { ref }, signal));
  }

  async #upload({ ref, digest, size, labels, source }: BlobWrite, signal: AbortSignal): Promise<void> {
    const stored = Promise.withResolvers<number>();
    async function* requests(): AsyncGenerator<Input<ValueOf<typeof writeRequest>>> {
      yield { action: "stat", ref, total: size, expected: digest };
      let offset = await stored.promise;
      for await (const chunk of offset < size ? source(offset) : []) {
        for (let start = 0; start < chunk.length; start += maxMessageBytes) {
          const data = chunk.subarray(start, start + maxMessageBytes);
          yield { action: "write", offset, data };
          offset += data.length;
        }
      }
      // Even in a commit, offset 0 would truncate the ingest.
      yield { action: "commit", offset, labels };
    }
    const { connection, headers } = this.#session;
    // Only the first reply counts. The call ends without an error once the commit has succeeded.
    for await (const { offset } of connection.duplex(methods.write, requests(), signal, { headers }))
      stored.resolve(offset);
  }
}

function isLocked(error: unknown): boolean {
  return error instanceof GrpcError && error.status === "Unavailable" && /\blocked\b/.test(error.details);
}
