import { destination, pino, stdTimeFunctions, type Logger } from "pino";
import { messageOf } from "./message.ts";

export { messageOf, type Logger };

export const logLevels = ["debug", "info", "warn", "error", "silent"] as const;
export type LogLevel = (typeof logLevels)[number];

/** JSON lines on standard error, which leaves standard output to a command's results. */
export function createLogger(level: LogLevel): Logger {
  return pino(
    {
      level,
      base: null,
      timestamp: stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ level: label }) },
      // An error's own fields can hold request headers and signed URLs, so only its message is logged.
      serializers: { err: messageOf },
    },
    destination({ fd: 2, sync: true }),
  );
}
