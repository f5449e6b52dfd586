// What both ends of an exec or attach session agree on.
import * as z from "zod";

/** A stream's SPDY `streamtype`, and its WebSocket channel. */
export const commandChannels = { stdin: 0, stdout: 1, stderr: 2, error: 3, resize: 4 };

/** The Status that ends a session, on its error stream. */
export function exitStatus(code: number): object {
  if (code === 0) return { metadata: {}, status: "Success" };
  return {
    ...failureStatus(`command terminated with non-zero exit code ${code}`),
    reason: "NonZeroExitCode",
    details: { causes: [{ reason: "ExitCode", message: String(code) }] },
  };
}

export function failureStatus(message: string): object {
  return { metadata: {}, status: "Failure", message };
}

const causeSchema = z.object({ reason: z.string().optional(), message: z.string().optional() });
const statusSchema = z.object({
  status: z.string(),
  message: z.string().default("the command failed"),
  details: z.object({ causes: z.array(causeSchema).optional() }).optional(),
});

/** Throws the Status's message if the command did not run to an end. */
export function exitCodeOf(text: string): number {
  if (!text) throw new Error("the connection closed before the command ended");
  const { status, message, details } = statusSchema.parse(JSON.parse(text));
  if (status === "Success") return 0;
  const code = details?.causes?.find(({ reason }) => reason === "ExitCode")?.message;
  if (code === undefined) throw new Error(message);
  return Number(code);
}
