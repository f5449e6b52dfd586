import { PullError, type PullReason } from "../../oci/pull-error.ts";
import { redact } from "./redact.ts";

const statusNames = [
  "OK",
  "Canceled",
  "Unknown",
  "InvalidArgument",
  "DeadlineExceeded",
  "NotFound",
  "AlreadyExists",
  "PermissionDenied",
  "ResourceExhausted",
  "FailedPrecondition",
  "Aborted",
  "OutOfRange",
  "Unimplemented",
  "Internal",
  "Unavailable",
  "DataLoss",
  "Unauthenticated",
] as const;

export type GrpcStatus = (typeof statusNames)[number];

/** A failed call. Its reason is `RuntimeUnavailable`, `DiskPressure` or `PullFailed`; `status` says more. */
export class GrpcError extends PullError {
  readonly status: GrpcStatus;
  /** The server's own words, redacted. */
  readonly details: string;

  constructor(call: { socket: string; path: string }, code: number, rawDetails: string) {
    const status = statusNames[code] ?? "Unknown";
    const details = redact(rawDetails);
    const reason = reasonOf(status, details);
    const trouble = troubleOf(status, details) ?? `is unavailable: ${details}`;
    super(
      reason,
      reason === "RuntimeUnavailable"
        ? `the runtime's socket ${call.socket} ${trouble}${endpointAdvice(status, details)}`
        : `the runtime refused ${call.path.split(".").at(-1)}: ${details}`,
    );
    this.status = status;
    this.details = details;
  }
}

function reasonOf(status: GrpcStatus, details: string): PullReason {
  if (/no space left on device|disk quota exceeded/i.test(details)) return "DiskPressure";
  const gone = status === "Unavailable" || status === "Canceled" || /not initialized yet/.test(details);
  return gone || troubleOf(status, details) ? "RuntimeUnavailable" : "PullFailed";
}

function troubleOf(status: GrpcStatus, details: string): string | undefined {
  if (status === "Unimplemented" && /unknown service/.test(details)) return `does not serve this API: ${details}`;
  if (status === "DeadlineExceeded" && details.startsWith("Deadline exceeded after")) return "did not answer in time";
  if (status === "Internal" && details.startsWith("Received RST_STREAM")) return "dropped the connection";
  if (status !== "Unavailable") return undefined;
  if (/connect (ENOENT|ENOTDIR)/.test(details)) return "does not exist";
  if (/connect (EACCES|EPERM)/.test(details)) return "denies access to this user";
  if (/connect ECONNREFUSED/.test(details)) return "has nothing listening on it";
  return undefined;
}

/** For the failures that a wrong socket gives. */
function endpointAdvice(status: GrpcStatus, details: string): string {
  const wrongSocket = status === "Unimplemented" || /connect E[A-Z]+/.test(details);
  return wrongSocket
    ? "; if the runtime listens elsewhere, set the chart value daemon.runtimeEndpoint (--runtime-endpoint)"
    : "";
}

export function hasStatus(error: unknown, status: GrpcStatus): boolean {
  return error instanceof GrpcError && error.status === status;
}

/** Gives undefined where `call` fails with `status`, for an outcome that is no failure to the caller. */
export async function unless<Value>(status: GrpcStatus, call: Promise<Value>): Promise<Value | undefined> {
  try {
    return await call;
  } catch (error) {
    if (hasStatus(error, status)) return undefined;
    throw error;
  }
}
