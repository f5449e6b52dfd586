import { addAbortListener, once } from "node:events";
import type * as Grpc from "@grpc/grpc-js";
import { GrpcError } from "./grpc-error.ts";
import type { Input, Message } from "./protobuf.ts";

export interface Method<Request, Response> {
  /** `/package.Service/Method` */
  readonly path: string;
  readonly request: Message<Request>;
  readonly response: Message<Response>;
}

/** Returns a function that declares the methods of the service with this full name. */
export function service(serviceName: string) {
  return <Request, Response>(
    name: string,
    request: Message<Request>,
    response: Message<Response>,
  ): Method<Request, Response> => ({ path: `/${serviceName}/${name}`, request, response });
}

export interface CallOptions {
  readonly headers?: Readonly<Record<string, string>>;
  /** So that a frozen runtime is an error, not a hang. The default is the kubelet's two minutes. */
  readonly timeoutMs?: number;
}

const defaultTimeoutMs = 120_000;
const deadlineExceeded = 4;

const channelOptions: Grpc.ChannelOptions = {
  "grpc.default_authority": "localhost",
  "grpc.enable_http_proxy": 0,
  "grpc.enable_channelz": 0,
  "grpc.enable_retries": 0,
  // A shared pool would hand a new client the old one's backoff.
  "grpc.use_local_subchannel_pool": 1,
  // The runtimes' own limit.
  "grpc.max_receive_message_length": 16 << 20,
  "grpc-node.flow_control_window": 1 << 20,
};

/**
 * gRPC to a runtime's socket. It connects, and loads the library, on the first call.
 * Calls reject with a GrpcError, or with their signal's reason.
 */
export class Connection {
  readonly socket: string;
  #client: Grpc.Client | undefined;

  /** `endpoint` is a path, or `unix://` and a path. */
  constructor(endpoint: string) {
    this.socket = endpoint.replace(/^unix:(\/\/)?/, "");
  }

  async call<Request, Response>(
    method: Method<Request, Response>,
    request: Input<Request>,
    signal: AbortSignal,
    options: CallOptions = {},
  ): Promise<Response> {
    const { client, metadata, deadline } = await this.#prepare(signal, options);
    const { promise, resolve, reject } = Promise.withResolvers<Response>();
    const call = client.makeUnaryRequest(...codec(method), request, metadata, { deadline }, (error, response) =>
      error ? reject(error) : resolve(response as Response),
    );
    const cancellation = addAbortListener(signal, () => call.cancel());
    try {
      return await promise;
    } catch (error) {
      throw this.#failure(method.path, error, signal);
    } finally {
      cancellation[Symbol.dispose]();
    }
  }

  /** A call with many replies, which are fetched no faster than they are taken. */
  async *stream<Request, Response>(
    method: Method<Request, Response>,
    request: Input<Request>,
    signal: AbortSignal,
    options: CallOptions = {},
  ): AsyncGenerator<Response> {
    const { client, metadata, deadline } = await this.#prepare(signal, options);
    const call = client.makeServerStreamRequest(...codec(method), request, metadata, { deadline });
    const cancellation = addAbortListener(signal, () => call.cancel());
    try {
      yield* call as AsyncIterable<Response>;
    } catch (error) {
      throw this.#failure(method.path, error, signal);
    } finally {
      cancellation[Symbol.dispose]();
      call.on("error", () => {}).cancel();
    }
  }

  /**
   * A call with many requests and replies. A request is encoded before the next is asked for, so it may reuse a buffer.
   * The time limit is for each reply.
   */
  async *duplex<Request, Response>(
    method: Method<Request, Response>,
    requests: AsyncIterable<Input<Request>>,
    signal: AbortSignal,
    { timeoutMs = defaultTimeoutMs, ...options }: CallOptions = {},
  ): AsyncGenerator<Response> {
    const { client, metadata } = await this.#prepare(signal, options);
    const call = client.makeBidiStreamRequest(method.path, (bytes: Buffer) => bytes, codec(method)[2], metadata);
    const stop = new AbortController();
    const stopped = AbortSignal.any([signal, stop.signal]);
    const cancellation = addAbortListener(stopped, () => call.cancel());
    const frozen = () => {
      const details = `Deadline exceeded after ${timeoutMs} ms`;
      stop.abort(new GrpcError({ socket: this.socket, path: method.path }, deadlineExceeded, details));
    };
    const timer = setTimeout(frozen, timeoutMs);
    const send = async () => {
      for await (const request of requests) {
        if (!call.write(method.request.encode(request))) await once(call, "drain", { signal: stopped });
        stopped.throwIfAborted();
      }
      call.end();
    };
    let callError: unknown;
    call.on("error", (error) => (callError = error));
    // The call's own failure is reported below, with its replies.
    send().catch((error: unknown) => error === callError || stop.abort(error));
    try {
      for await (const reply of call as AsyncIterable<Response>) {
        timer.refresh();
        yield reply;
      }
    } catch (error) {
      throw this.#failure(method.path, error, stopped);
    } finally {
      clearTimeout(timer);
      stop.abort();
      cancellation[Symbol.dispose]();
    }
  }

  /** Sends the first request of a call with many, and gives the first reply. The call lasts until its time limit. */
  async begin<Request, Response>(
    method: Method<Request, Response>,
    request: Input<Request>,
    signal: AbortSignal,
    options: CallOptions = {},
  ): Promise<{ reply: Response; cancel: () => void }> {
    const { client, metadata, deadline } = await this.#prepare(signal, options);
    const call = client.makeBidiStreamRequest(...codec(method), metadata, { deadline }).on("error", () => {});
    call.write(request);
    try {
      const [reply] = (await once(call, "data", { signal })) as [Response];
      return { reply, cancel: () => call.cancel() };
    } catch (error) {
      call.cancel();
      throw this.#failure(method.path, error, signal);
    }
  }

  close(): void {
    this.#client?.close();
    this.#client = undefined;
  }

  async #prepare(signal: AbortSignal, { headers = {}, timeoutMs = defaultTimeoutMs }: CallOptions) {
    const { default: grpc } = await import("@grpc/grpc-js");
    signal.throwIfAborted();
    // A client that has failed waits out a backoff. A new one connects now, which on a local socket costs nothing.
    const state = this.#client?.getChannel().getConnectivityState(false);
    if (state === grpc.connectivityState.TRANSIENT_FAILURE) this.close();
    this.#client ??= new grpc.Client(`unix:${this.socket}`, grpc.credentials.createInsecure(), channelOptions);
    const metadata = new grpc.Metadata();
    for (const [name, value] of Object.entries(headers)) metadata.set(name, value);
    return { client: this.#client, metadata, deadline: Date.now() + timeoutMs };
  }

  #failure(path: string, error: unknown, signal: AbortSignal): unknown {
    if (signal.aborted) return signal.reason;
    const { code, details, message } = error as Grpc.ServiceError;
    return new GrpcError({ socket: this.socket, path }, code, details ?? message);
  }
}

function codec<Request, Response>({ path, request, response }: Method<Request, Response>) {
  return [path, (value: Input<Request>) => request.encode(value), (bytes: Buffer) => response.decode(bytes)] as const;
}
