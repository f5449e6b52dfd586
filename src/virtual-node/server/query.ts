// Reads the query parameters that the API server sends to a kubelet.
import { RequestError, type LogOptions } from "../provider.ts";

export interface WantedStreams {
  stdin: boolean;
  stdout: boolean;
  stderr: boolean;
  tty: boolean;
}

const isSet = (query: URLSearchParams, name: string) => ["1", "true"].includes(query.get(name) ?? "");

export function wholeNumber(name: string, text: string, least: number, most = Number.MAX_SAFE_INTEGER): number {
  if (/^\d+$/.test(text) && Number(text) >= least && Number(text) <= most) return Number(text);
  throw new RequestError(400, `${name} must be a whole number from ${least} to ${most}`);
}

export function logQuery(query: URLSearchParams, now: number): LogOptions & { limitBytes?: number } {
  const number = (name: string, least: number) =>
    query.has(name) ? wholeNumber(name, query.get(name) ?? "", least) : undefined;
  const seconds = number("sinceSeconds", 1);
  const time = query.has("sinceTime") ? Date.parse(query.get("sinceTime") ?? "") : undefined;
  if (Number.isNaN(time)) throw new RequestError(400, "sinceTime must be an RFC 3339 time");
  if ((query.get("stream") ?? "All") !== "All") throw new RequestError(400, "stream must be All on this node");
  return {
    follow: isSet(query, "follow"),
    previous: isSet(query, "previous"),
    timestamps: isSet(query, "timestamps"),
    tailLines: number("tailLines", 0),
    limitBytes: number("limitBytes", 1),
    since: seconds === undefined ? time : Math.max(0, now - seconds * 1000),
  };
}

export function wantedStreams(query: URLSearchParams): WantedStreams {
  const tty = isSet(query, "tty");
  const wanted = {
    stdin: isSet(query, "input"),
    stdout: isSet(query, "output"),
    stderr: isSet(query, "error") && !tty,
  };
  if (!Object.values(wanted).includes(true)) throw new RequestError(400, "ask for input, output or error");
  return { ...wanted, tty };
}
