// Logs in to one server for one repository, and goes through the credentials until one is accepted.
import { isDeepStrictEqual } from "node:util";
import PQueue from "p-queue";
import type { FoundCredentials } from "../credentials/logins.ts";
import { PullError } from "../pull-error.ts";
import type { Answer } from "./answer.ts";
import type { Challenge } from "./challenge.ts";
import type { Credential } from "./repository.ts";
import { basicAuthorization, readToken, tokenRequests } from "./token.ts";
import type { HttpRequest } from "./transport.ts";

export interface Grant {
  readonly authorization: string;
  readonly renewAt: number;
  /** It has worked, so a refusal means that it expired rather than that the credential is wrong. */
  accepted: boolean;
}

export interface AuthorizerOptions {
  /** The scope to ask for, besides any that a challenge names. */
  readonly scope: string;
  readonly credentials: readonly Credential[];
  /** Asked once, and only when `credentials` have run out. */
  readonly more?: ((signal: AbortSignal) => Promise<FoundCredentials>) | undefined;
  readonly send: (request: HttpRequest, signal: AbortSignal) => Promise<Answer>;
}

export class Authorizer {
  readonly #options: AuthorizerOptions;
  /** Logins take turns, and one that finds the grant already replaced does nothing: requests share a renewal. */
  readonly #turns = new PQueue({ concurrency: 1 });
  /** Undefined stands for asking anonymously. */
  readonly #candidates: (Credential | undefined)[];
  #position = 0;
  #problems: readonly string[] | undefined;
  #challenge: Challenge | undefined;
  #grant: Grant | undefined;
  /** Often the only word of the real cause: a locked account, or a wrong address in the challenge. */
  #tokenRefusal: string | undefined;
  /** The token server took issue with the form of our requests, and may not with containerd's. */
  #misunderstood = false;

  constructor(options: AuthorizerOptions) {
    this.#options = options;
    this.#candidates = options.credentials.flatMap(candidatesOf);
  }

  /** What to send with a request. Nothing is sent until the server has asked. */
  async grant(signal: AbortSignal): Promise<Grant | undefined> {
    const grant = this.#grant;
    const usable = grant ? Date.now() < grant.renewAt : !this.#challenge;
    return usable ? grant : this.#replace(grant, false, signal);
  }

  /** The server refused a request that carried `used`. True if there is something else to try. */
  async refused(used: Grant | undefined, challenge: Challenge | undefined, signal: AbortSignal): Promise<boolean> {
    this.#challenge = challenge ?? this.#challenge;
    return (await this.#replace(used, used?.accepted === false, signal)) !== undefined;
  }

  get hasUntriedCredentials(): boolean {
    return this.#position + 1 < this.#candidates.length;
  }

  /** What a server might echo in an error. */
  get secrets(): string[] {
    const stored = this.#candidates.flatMap((each) => {
      if (!each) return [];
      return each.kind === "password" ? [basicAuthorization(each), each.password] : [each.token];
    });
    return [this.#grant?.authorization ?? "", ...stored]
      .map((secret) => secret.replace(/^(Basic|Bearer) /, ""))
      .filter(Boolean);
  }

  /** `refusal` says who refused what, and `status` how. */
  unauthorized(refusal: string, status: number): PullError {
    const sources = new Set(this.#candidates.flatMap((each) => (each ? [each.source] : [])));
    const advice =
      sources.size > 0
        ? `check the name, and the credentials in ${[...sources].join(", ")}`
        : "check the name, or give credentials for this registry (none matched it)";
    const problems = this.#problems ?? [];
    // A credential plugin that failed may work next time.
    const recovery = problems.length > 0 ? "retryable" : "permanent";
    const refusals = this.#tokenRefusal ? `${refusal}, and ${this.#tokenRefusal}` : refusal;
    // No login was ever asked for, so this may be a gateway that lets only some clients through.
    const turnedAway = status === 403 && !this.#challenge;
    const gateway = turnedAway ? ["it asked for no login, so a gateway may be refusing our user agent"] : [];
    return new PullError("Unauthorized", [`${refusals}: ${advice}`, ...gateway, ...problems].join("; "), {
      recovery,
      clientLimit: this.#misunderstood || turnedAway,
    });
  }

  #replace(used: Grant | undefined, moveOn: boolean, signal: AbortSignal): Promise<Grant | undefined> {
    const logIn = async () => {
      if (this.#grant && this.#grant !== used) return this.#grant;
      // With no grant, an earlier turn has already moved on, and then failed or run out of credentials.
      if (this.#grant && moveOn) this.#position++;
      this.#grant = undefined;
      for (; await this.#hasCandidate(signal); this.#position++) {
        this.#grant = await this.#logIn(this.#candidates[this.#position], signal);
        if (this.#grant) break;
      }
      return this.#grant;
    };
    return this.#turns.add(logIn, { signal });
  }

  async #hasCandidate(signal: AbortSignal): Promise<boolean> {
    if (this.#position >= this.#candidates.length && !this.#problems) {
      const found = await this.#options.more?.(signal);
      this.#problems = found?.problems ?? [];
      // For root, the user's Docker config is the kubelet's too. A login that is refused twice may lock its account.
      const isNew = (credential: Credential) => !this.#candidates.some((each) => isDeepStrictEqual(each, credential));
      this.#candidates.push(...(found?.credentials ?? []).filter(isNew).flatMap(candidatesOf));
      if (this.#candidates.length === 0) this.#candidates.push(undefined);
    }
    return this.#position < this.#candidates.length;
  }

  async #logIn(credential: Credential | undefined, signal: AbortSignal): Promise<Grant | undefined> {
    const grant = (authorization: string, renewAt = Infinity) => ({ authorization, renewAt, accepted: false });
    if (credential?.kind === "registryToken") return grant(`Bearer ${credential.token}`);
    if (this.#challenge?.scheme !== "bearer") {
      return this.#challenge && credential?.kind === "password" ? grant(basicAuthorization(credential)) : undefined;
    }
    let denial: string | undefined;
    for (const request of tokenRequests(this.#challenge, this.#options.scope, credential)) {
      const answer = await this.#options.send(request, signal);
      const issued = await readToken(answer, this.secrets);
      if ("token" in issued) return grant(`Bearer ${issued.token}`, Date.now() + 0.9 * issued.lifetimeMs);
      if (answer.status === 401 || answer.status === 403) denial ??= issued.refusal;
      this.#tokenRefusal = denial ?? issued.refusal;
    }
    this.#misunderstood ||= !denial;
    return undefined;
  }
}

/** A credential plugin says "anonymous" with an empty login. containerd takes one that is half empty for the same. */
function candidatesOf(credential: Credential): (Credential | undefined)[] {
  if (credential.kind !== "password" || (credential.username && credential.password)) return [credential];
  return credential.username || credential.password ? [credential, undefined] : [undefined];
}
