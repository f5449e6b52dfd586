// Keeps a job within etcd's limit of 1.5 MiB for one object, however many nodes, images and failures it has.
import { shorten } from "../../telemetry/format.ts";
import type { Member, Standing } from "./job-plan.ts";
import type { NodeLine } from "./job.ts";

/** What is left of etcd's limit is for the rest of the status, and for `managedFields`. */
const maxObjectBytes = 1280 * 1024;
/** Beyond a brief line for each node. Every write stores it again. */
const detailBytes = 192 * 1024;
const briefReasonLength = 64;
/** A pre-pull's status puts each line under `nodeStatus`. */
const wrappingBytes = '{"nodeStatus":},'.length;

const interest: Standing[] = ["failed", "active", "unavailable", "skipped", "waiting", "succeeded"];

/** As the API server stores it, which spends six bytes on some characters. */
export function storedSize(value: unknown): number {
  return Buffer.byteLength(JSON.stringify(value).replace(/[<>&\u2028\u2029]/g, "\\u0000"));
}

/**
 * Gives each node a brief line, and as many as possible their full one. Where either runs out, failures come first.
 * `otherBytes` is the size of the job without its status. The order of `members` is kept.
 */
export function fitLines(members: readonly Member[], otherBytes: number): NodeLine[] {
  const kept = new Map<Member, NodeLine>();
  let briefRoom = maxObjectBytes - detailBytes - otherBytes;
  let detailRoom = Math.min(detailBytes, maxObjectBytes - otherBytes);
  for (const member of members.toSorted((a, b) => interest.indexOf(a.standing) - interest.indexOf(b.standing))) {
    const { nodeName, state, reason } = member.line;
    const brief = { nodeName, state, ...(reason && { reason: shorten(reason, briefReasonLength) }) };
    const briefSize = storedSize(brief);
    briefRoom -= briefSize + wrappingBytes;
    if (briefRoom < 0) break;
    if (detailRoom >= 0) detailRoom -= storedSize(member.line) - briefSize;
    kept.set(member, detailRoom >= 0 ? member.line : brief);
  }
  return members.flatMap((member) => kept.get(member) ?? []);
}
