import { hash } from "node:crypto";
import type { IncomingMessage } from "node:http";
import type { TLSSocket } from "node:tls";
import { RequestError, type NodeContext } from "../provider.ts";

interface User {
  username: string;
  uid?: string;
  groups?: string[];
  extra?: Record<string, string[]>;
}

/** What a request needs on the Node: the verb on any one of the subresources. */
export interface Permission {
  verb: "get" | "create";
  subresources: string[];
}

/** How long a revoked token or role may still work, and a new one may not. */
const rememberMs = 10_000;
const mostRemembered = 1024;

/** Asks the API server who a caller is, and what they may do. Nobody is anonymous. */
export class Gatekeeper {
  readonly #options: Pick<NodeContext, "nodeName" | "client" | "clock">;
  readonly #answers = new Map<string, { until: number; status: Promise<unknown> }>();

  constructor(options: Pick<NodeContext, "nodeName" | "client" | "clock">) {
    this.#options = options;
  }

  /** Returns the caller's name, or throws a RequestError. */
  async admit(request: IncomingMessage, { verb, subresources }: Permission): Promise<string> {
    const user = certificateUser(request.socket as TLSSocket) ?? (await this.#tokenUser(request));
    if (!user) throw new RequestError(401, "Unauthorized");
    const { username, uid, groups, extra } = user;
    for (const subresource of subresources) {
      const resourceAttributes = { verb, version: "v1", resource: "nodes", subresource, name: this.#options.nodeName };
      const { allowed } = await this.#review<{ allowed: boolean }>("authorization", "SubjectAccessReview", {
        user: username,
        uid,
        groups,
        extra,
        resourceAttributes,
      });
      if (allowed) return username;
    }
    const needed = `verb=${verb}, resource=nodes, subresource=${subresources.join(" or ")}`;
    throw new RequestError(403, `Forbidden (user=${username}, ${needed})`);
  }

  async #tokenUser({ headers }: IncomingMessage): Promise<User | undefined> {
    const token = /^bearer +(\S+)$/i.exec(headers.authorization ?? "")?.[1];
    if (!token) return undefined;
    const status = await this.#review<{ authenticated?: boolean; user: User }>("authentication", "TokenReview", {
      token,
    });
    return status.authenticated ? status.user : undefined;
  }

  #review<Status>(group: string, kind: string, spec: object): Promise<Status> {
    const { client, clock } = this.#options;
    const key = hash("sha256", JSON.stringify([kind, spec]));
    const known = this.#answers.get(key);
    if (known && clock.monotonic() < known.until) return known.status as Promise<Status>;
    const apiVersion = `${group}.k8s.io/v1`;
    const status = client
      .request<{ status: Status }>("POST", `/apis/${apiVersion}/${kind.toLowerCase()}s`, {
        body: { apiVersion, kind, spec },
      })
      .then(
        (review) => review.status,
        (cause: unknown) => {
          this.#answers.delete(key);
          throw Object.assign(new RequestError(503, "the node cannot check credentials now"), { cause });
        },
      );
    if (this.#answers.size >= mostRemembered) this.#answers.clear();
    this.#answers.set(key, { until: clock.monotonic() + rememberMs, status });
    return status;
  }
}

function certificateUser(socket: TLSSocket): User | undefined {
  if (!socket.authorized) return undefined;
  const { subject, valid_to: validTo } = socket.getPeerCertificate();
  const { CN, O = [] } = (subject ?? {}) as { CN?: string | string[]; O?: string | string[] };
  // A connection can outlive the certificate that opened it.
  if (typeof CN !== "string" || Date.parse(validTo) < Date.now()) return undefined;
  return { username: CN, groups: [O, "system:authenticated"].flat() };
}
