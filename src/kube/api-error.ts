import * as z from "zod";

const statusSchema = z.object({
  code: z.number().optional(),
  reason: z.string().optional(),
  message: z.string(),
  details: z
    .object({
      retryAfterSeconds: z.number().optional(),
      causes: z.array(z.object({ reason: z.string().optional(), field: z.string().optional() })).optional(),
    })
    .optional(),
});

/** The API server, or a proxy before it, answered with a failure. */
export class ApiError extends Error {
  override readonly name = "ApiError";
  /** The HTTP status. */
  readonly status: number;
  /** Kubernetes's word for it, such as `AlreadyExists` or `Conflict`. */
  readonly reason: string | undefined;
  readonly causes: { reason?: string; field?: string }[];
  readonly retryAfterMs: number | undefined;

  /** `body` is a Status object, or whatever text a proxy sent. `what` names the request. */
  constructor(what: string, httpStatus: number, body: unknown, retryAfterSeconds?: number) {
    const status = statusSchema.safeParse(body).data;
    const text = status?.message ?? (typeof body === "string" ? body.trim().slice(0, 200) : "");
    super(`${what}: ${status?.code ?? httpStatus} ${text}`.trim());
    this.status = status?.code ?? httpStatus;
    this.reason = status?.reason;
    this.causes = status?.details?.causes ?? [];
    const seconds = retryAfterSeconds ?? status?.details?.retryAfterSeconds;
    this.retryAfterMs = seconds === undefined ? undefined : seconds * 1000;
  }
}

export function hasStatus(error: unknown, ...statuses: number[]): error is ApiError {
  return error instanceof ApiError && statuses.includes(error.status);
}

export const isNotFound = (error: unknown): boolean => hasStatus(error, 404);

/** Somebody else wrote first: a precondition failed, or the object already exists. */
export const isConflict = (error: unknown): boolean => hasStatus(error, 409);

/** For `.catch()`: an object that is not there gives undefined, and any other failure stays one. */
export function ignoreNotFound(error: unknown): undefined {
  if (!isNotFound(error)) throw error;
}

/** For `.catch()`, where it is as good that somebody else wrote first. */
export function ignoreConflict(error: unknown): undefined {
  if (!isConflict(error)) throw error;
}

export const retryAfterMs = (error: unknown): number | undefined =>
  error instanceof ApiError ? error.retryAfterMs : undefined;
