// From a pull's Secret references to the credentials that it may use.
import type { SecretReference } from "../api/v1alpha1/index.ts";
import type { MergedSettings } from "../entries/wanted.ts";
import { keyOf } from "../kube/resource.ts";
import { matchCredentials, type Login } from "../oci/credentials/logins.ts";
import { digestOf } from "../oci/digest.ts";
import { PullError } from "../oci/pull-error.ts";
import { repositoryName, type Reference } from "../oci/reference.ts";
import type { Credential } from "../oci/registry/repository.ts";

/** What came of reading one Secret. `source` names it in messages. */
export type PullSecret = { readonly source: string } & ({ readonly logins: Login[] } | { readonly problem: PullError });

/** Never rejects, except with its signal's reason. */
export type ReadSecret = (secret: SecretReference, signal: AbortSignal) => Promise<PullSecret>;

export interface PullLogins {
  readonly credentials: readonly Credential[];
  /** Those of them with which the image may be open to every pod. Undefined if no entry allows that. */
  readonly openCredentials?: readonly Credential[] | undefined;
  /** Why one of the Secrets gave no logins. */
  readonly problem: PullError | undefined;
  /** Set if the pull should not even be tried. */
  readonly refusal: PullError | undefined;
  /** The better explanation of a registry's refusal, if there is one. */
  readonly explain: (error: PullError) => PullError;
  /** Changes when another try could go differently. Undefined while the API server cannot tell us. */
  readonly fingerprint: string | undefined;
}

export async function readLogins(
  reference: Reference,
  settings: MergedSettings,
  read: ReadSecret,
  signal: AbortSignal,
) {
  const secrets = await Promise.all(settings.pullSecrets.map((secret) => read(secret, signal)));
  const open = settings.openSecrets && new Set(settings.openSecrets.map(keyOf));
  const isOpen = settings.pullSecrets.map((secret) => open?.has(keyOf(secret)));
  const openSecrets = secrets.filter((_, at) => isOpen[at]);
  const openCredentials = open && loginsFor(reference, openSecrets, true).credentials;
  return { ...loginsFor(reference, secrets, settings.secretsOptional), openCredentials };
}

/**
 * A Secret that is missing or malformed stops the pull, unless another one has a login for the image. One that only
 * lacks the host does not: a list of Secrets often serves public images too.
 */
export function loginsFor(reference: Reference, secrets: readonly PullSecret[], secretsOptional: boolean): PullLogins {
  const logins = secrets.flatMap((secret) => ("logins" in secret ? secret.logins : []));
  const problems = secrets.flatMap((secret) => ("problem" in secret ? [secret.problem] : []));
  const credentials = matchCredentials(logins, reference);
  const outage = problems.find(({ recovery }) => recovery === "waiting");
  const problem = outage ?? problems[0];

  function explain(error: PullError): PullError {
    if (error.reason !== "Unauthorized" || secrets.length === 0) return error;
    if (outage) return outage;
    if (credentials.length > 0) {
      return problem ? new PullError(error.reason, `${error.message}; also, ${problem.message}`) : error;
    }
    const sources = secrets.map(({ source }) => source).join(", ");
    const message = `the registry wants a login, and there is no entry for ${repositoryName(reference)} in ${sources}; add one under "auths" for ${reference.host}`;
    return problem ?? new PullError("SecretUnavailable", message);
  }

  return {
    credentials,
    problem,
    refusal: credentials.length === 0 && !secretsOptional ? problem : undefined,
    explain,
    fingerprint: outage ? undefined : digestOf(JSON.stringify([credentials, problems.map(({ message }) => message)])),
  };
}
