// A node cannot renew a certificate that it was given as a file, so it says in good time when someone must.
import { X509Certificate } from "node:crypto";
import { pause, timestamp } from "../time/clock.ts";
import type { NodeContext } from "./provider.ts";

/** Gives the certificate that is in use now, in PEM, if there is one. */
type Source = () => Promise<string | undefined> | string;

const checkMs = 3_600_000;
/** Tools that renew certificates have done so before this part of one's life has passed. */
const warnAfter = 0.9;

export async function warnBeforeExpiry(
  certificates: Record<string, Source>,
  { log, clock }: Pick<NodeContext, "log" | "clock">,
  signal: AbortSignal,
): Promise<void> {
  for (; !signal.aborted; await pause(clock, checkMs, signal)) {
    for (const [certificate, read] of Object.entries(certificates)) {
      try {
        const pem = await read();
        if (!pem) continue;
        const { validFromDate, validToDate } = new X509Certificate(pem);
        const [from, to] = [validFromDate.getTime(), validToDate.getTime()];
        if (clock.now() < from + (to - from) * warnAfter) continue;
        log.warn({ certificate, validUntil: timestamp(to) }, "a certificate must be renewed");
      } catch (err) {
        // Whatever uses the certificate reports this too.
        log.debug({ err, certificate }, "cannot tell when a certificate ends");
      }
    }
  }
}
