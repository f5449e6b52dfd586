// All that a host needs to join, as one word that survives a terminal, a chat and a shell.
import * as z from "zod";
import { jsonOf } from "../../files/json.ts";

const prefix = "nodeimage1.";

const joinTokenSchema = z.object({
  cluster: z.object({
    server: z.url({ protocol: /^https$/ }),
    "certificate-authority-data": z.base64().optional(),
    "tls-server-name": z.string().optional(),
  }),
  /** The operator's. */
  namespace: z.string(),
  nodeName: z.string().regex(/^[-.a-z0-9]+$/),
  bootstrapToken: z.string().regex(/^[a-z0-9]{6}\.[a-z0-9]{16}$/),
});

export type JoinToken = z.output<typeof joinTokenSchema>;

export function formatJoinToken(token: JoinToken): string {
  return prefix + Buffer.from(JSON.stringify(token)).toString("base64url");
}

/** It may have been broken into lines on its way. An error never quotes it. */
export function parseJoinToken(text: string): JoinToken {
  const word = text.replaceAll(/\s/g, "");
  if (!word.startsWith(prefix)) {
    throw new Error(`that is not a join token: "nodeimage host token" prints one, which begins with "${prefix}"`);
  }
  const { data } = joinTokenSchema.safeParse(jsonOf(Buffer.from(word.slice(prefix.length), "base64url")));
  if (!data) throw new Error("the join token is cut short or damaged: copy all of it");
  return data;
}
