import type { Connection, Method } from "../../runtime/connection.ts";
import { message, repeated, string, type Input } from "../../runtime/protobuf.ts";

/** Calls within one namespace and, if given, under one lease, which then holds all that they create. */
export class Session {
  readonly connection: Connection;
  readonly headers: Record<string, string>;

  constructor(connection: Connection, namespace: string, lease: string | undefined) {
    this.connection = connection;
    this.headers = { "containerd-namespace": namespace, ...(lease && { "containerd-lease": lease }) };
  }

  call<Request, Response>(method: Method<Request, Response>, request: Input<Request>, signal: AbortSignal) {
    return this.connection.call(method, request, signal, { headers: this.headers });
  }

  stream<Request, Response>(method: Method<Request, Response>, request: Input<Request>, signal: AbortSignal) {
    return this.connection.stream(method, request, signal, { headers: this.headers });
  }
}

export type Labels = Readonly<Record<string, string>>;

/** Expressions such as `labels."a/b"==c` or `ref~=^prefix`. An item that matches any of them is listed. */
export type Filters = readonly string[];

export const listRequest = message({ filters: [1, repeated(string)] });
export const fieldMask = message({ paths: [1, repeated(string)] });

/** Limits an update to these labels. */
export function labelMask(labels: Labels): { paths: string[] } {
  const paths = Object.keys(labels).map((key) => `labels.${key}`);
  // containerd takes an empty mask to mean "replace everything".
  if (paths.length === 0) throw new Error("an update must name at least one label");
  return { paths };
}
