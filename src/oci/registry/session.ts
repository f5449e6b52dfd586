// Talks to one endpoint about one repository: finds its scheme, follows redirects and answers challenges.
import { PullError } from "../pull-error.ts";
import { repositoryName, type Reference } from "../reference.ts";
import type { Answer } from "./answer.ts";
import { Authorizer, type AuthorizerOptions } from "./authorizer.ts";
import { parseChallenge } from "./challenge.ts";
import type { ConnectionSlots } from "./connection-slots.ts";
import { httpUrl, serverOf, signedUrl, type Endpoint, type Scheme } from "./endpoint.ts";
import { ConnectionError, describeAnswer, isOutage, notUnderstood, unavailable } from "./failures.ts";
import type { RateGate } from "./rate-gate.ts";
import { rewritePath } from "./rewrite.ts";
import type { HttpRequest, Transport } from "./transport.ts";

const maxRedirects = 10;
/** Other requests can keep a token looking good while this one is refused every time. */
const maxRenewals = 3;
/** These more often mean a refused login or an outage. */
export const possibleRangeRefusals = [403, 500];

/** What all pulls from one host share. */
export interface HostState {
  readonly gate: RateGate;
  readonly slots: ConnectionSlots;
  /** The scheme in which it last answered. */
  scheme?: Scheme | undefined;
  /** Until when a mirror that has never answered is waited for. */
  startingUntil?: number;
}

export interface RegistryRequest extends HttpRequest {
  /** No digest will check the answer, so it must not travel with less protection than was configured. */
  readonly unverified?: boolean;
  /** The URL is from an earlier redirect. A refusal says nothing about our login, and is given back as it is. */
  readonly mayExpire?: boolean;
  /** A 403 may be about its Range header and not about our login, and is given back as it is. */
  readonly testsRange?: boolean;
}

export type SessionLogins = Pick<AuthorizerOptions, "credentials" | "more">;

export class Session {
  readonly endpoint: Endpoint;
  readonly host: HostState;
  /** A 403 or 500 for a range may be about the range: none has been served, and no other request has failed so. */
  mayRefuseRanges = true;
  readonly #transport: Transport;
  readonly #reference: Reference;
  /** The repository as this endpoint knows it. */
  readonly #path: string;
  readonly #ownLogin: Authorizer;
  /** A server that we are redirected to may want a token too, but gets none of our credentials. */
  readonly #anonymousLogins = new Map<string, Authorizer>();

  constructor(transport: Transport, endpoint: Endpoint, host: HostState, reference: Reference, logins: SessionLogins) {
    this.endpoint = endpoint;
    this.host = host;
    this.#transport = transport;
    this.#reference = reference;
    this.#path = rewritePath(reference.path, endpoint.rewrites);
    this.#ownLogin = this.#authorizer(logins);
  }

  get isMirror(): boolean {
    return this.endpoint.host !== serverOf(this.#reference.host);
  }

  get isRewritten(): boolean {
    return this.#path !== this.#reference.path;
  }

  url(kind: "manifests" | "blobs", name: string): URL {
    const { schemes, host, path } = this.endpoint;
    const url = new URL(`${schemes[0]}://${host}${path}/${this.#path}/${kind}/${name}`);
    if (this.isMirror) url.searchParams.set("ns", this.#reference.host);
    return url;
  }

  /** Gives the last answer, whatever its status. A 429, and a refusal of every credential, are thrown. */
  request(request: RegistryRequest, signal: AbortSignal): Promise<Answer> {
    return this.#follow(request, (hop) => this.#authorized(hop, signal));
  }

  /** The error for an answer that is not a success. `what` is the thing that was asked for. */
  async failure(answer: Answer, what: string): Promise<PullError> {
    const { host } = answer.url;
    if (possibleRangeRefusals.includes(answer.status)) this.mayRefuseRanges = false;
    const description = await describeAnswer(answer, this.#ownLogin.secrets);
    if (answer.status === 404) {
      return new PullError(
        "NotFound",
        `${host} does not have ${what}${this.isRewritten ? ` as ${this.#path}` : ""}: ${description}; check the name and the tag`,
      );
    }
    const refusal = `${host} answered ${description} for ${what}`;
    if (!this.#isOwn(answer.url) && [401, 403].includes(answer.status))
      return notUnderstood(this.#afterRedirect(refusal));
    return (isOutage(answer) ? unavailable : notUnderstood)(refusal);
  }

  /** containerd may send a login or a configured header where we do not. */
  #afterRedirect(refusal: string): string {
    return `${refusal}: ${this.endpoint.host} redirected us there, and its login and headers do not follow a redirect`;
  }

  async #follow(first: RegistryRequest, send: (hop: RegistryRequest) => Promise<Answer>): Promise<Answer> {
    let request = first;
    for (let redirects = 0; ; redirects++) {
      if (request.unverified && request.url.protocol === "http:" && !this.endpoint.schemes.includes("http")) {
        throw notUnderstood(
          `${this.endpoint.host} sent us to ${request.url.host} over plain HTTP: fix its external URL, or allow that with --insecure-registry`,
        );
      }
      const answer = await send(request);
      const location = [301, 302, 303, 307, 308].includes(answer.status) && answer.header("location");
      if (!location) return answer;
      answer.discard();
      const url = signedUrl(location, answer.url);
      if (!url) throw notUnderstood(`${answer.url.host} redirected to something that is not an HTTP URL`);
      if (redirects === maxRedirects) throw unavailable(`${first.url.host} redirected more than ${maxRedirects} times`);
      const { authorization: _, ...headers } = request.headers ?? {};
      request = url.origin === answer.url.origin ? { ...request, url } : { ...request, url, headers, body: undefined };
    }
  }

  async #authorized(request: RegistryRequest, signal: AbortSignal): Promise<Answer> {
    const own = this.#isOwn(request.url);
    const login = own ? this.#ownLogin : this.#anonymousLogin(request.url.origin);
    let hidden: PullError | undefined;
    for (let renewals = 0; ;) {
      const grant = await login.grant(signal);
      const headers = { ...request.headers, ...(grant && { authorization: grant.authorization }) };
      const answer = await (own
        ? this.#sendOwn({ ...request, headers }, signal)
        : this.#send({ ...request, headers }, signal));
      if (grant && answer.status < 400) grant.accepted = true;
      const challenge = parseChallenge(answer.header("www-authenticate"));
      const name = repositoryName(this.#reference);

      // Some registries tell a user without access that the repository does not exist.
      const mayBeHidden =
        answer.status === 404 && grant?.accepted === false && login.hasUntriedCredentials && !this.isMirror;
      const isRefusal = own ? [401, 403].includes(answer.status) : answer.status === 401 && challenge;
      if (request.testsRange && answer.status === 403) return answer;
      if (request.mayExpire || (!isRefusal && !mayBeHidden)) return answer;
      if (mayBeHidden) hidden = await this.failure(answer, name);
      const description = await describeAnswer(answer, login.secrets);
      if (grant?.accepted) renewals++;
      if (renewals > maxRenewals || !(await login.refused(grant, challenge, signal))) {
        const refusal = `${answer.url.host} answered ${description} for ${name}`;
        if (!own) throw new PullError("Unauthorized", this.#afterRedirect(refusal), { clientLimit: true });
        throw hidden ?? login.unauthorized(refusal, answer.status);
      }
    }
  }

  /** Where two schemes are allowed, tries them in order until one has been seen to work. */
  async #sendOwn(request: HttpRequest, signal: AbortSignal): Promise<Answer> {
    const { schemes, host } = this.endpoint;
    const attempt = async (scheme: Scheme) => {
      const url = signedUrl(`${scheme}://${host}${request.url.pathname}${request.url.search}`) ?? request.url;
      const answer = await this.#send({ ...request, url }, signal);
      // 400 is how a TLS server answers plain HTTP.
      if (answer.status !== 400) this.host.scheme = scheme;
      return answer;
    };
    const [first = "https", second] = schemes;
    // A redirect to the other scheme is taken as it stands.
    if (!second || request.url.protocol !== `${first}:`) return this.#send(request, signal);

    const known = this.host.scheme;
    const [outcome] = await Promise.allSettled([attempt(known ?? first)]);
    if (outcome.status === "fulfilled" && outcome.value.status !== 400) return outcome.value;
    if (outcome.status === "rejected" && !maySpeakOtherScheme(outcome.reason)) throw outcome.reason;
    // The server may have been replaced by one that speaks the other.
    this.host.scheme = undefined;
    try {
      if (!known) return await attempt(second);
    } catch (error) {
      if (!maySpeakOtherScheme(error)) throw error;
    }
    if (outcome.status === "rejected") throw outcome.reason;
    return outcome.value;
  }

  async #send(request: HttpRequest, signal: AbortSignal): Promise<Answer> {
    const { gate } = this.host;
    gate.throwIfClosed();
    // A token server at the same address gets the configured headers too: a gateway before both may need them.
    const headers = { ...(this.#isOwn(request.url) && this.endpoint.headers), ...request.headers };
    const answer = await this.#transport.send({ ...request, headers }, this.endpoint, signal);
    if (answer.status < 500) this.host.startingUntil = 0;
    if (answer.status !== 429) return answer;
    answer.discard();
    throw gate.refused(answer.header("retry-after"));
  }

  #isOwn(url: URL): boolean {
    return this.endpoint.schemes.some((scheme) => httpUrl(`${scheme}://${this.endpoint.host}`)?.origin === url.origin);
  }

  #anonymousLogin(origin: string): Authorizer {
    const login = this.#anonymousLogins.get(origin) ?? this.#authorizer({ credentials: [] });
    this.#anonymousLogins.set(origin, login);
    return login;
  }

  #authorizer(logins: SessionLogins): Authorizer {
    return new Authorizer({
      ...logins,
      scope: `repository:${this.#path}:pull`,
      send: (request, signal) => this.#follow({ ...request, unverified: true }, (hop) => this.#send(hop, signal)),
    });
  }
}

function maySpeakOtherScheme(error: unknown): boolean {
  return error instanceof ConnectionError && !error.aboutCertificate && !error.timedOut;
}
