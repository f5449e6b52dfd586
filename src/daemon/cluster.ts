// What the daemon reads from and writes to the API server, apart from its watch and its Lease.
import { nodeImageKind } from "../api/v1alpha1/index.ts";
import { hasStatus, isConflict, isNotFound } from "../kube/api-error.ts";
import { secrets } from "../kube/builtin.ts";
import type { KubeClient } from "../kube/client.ts";
import { parsePullSecret } from "../oci/credentials/docker-config.ts";
import { PullError } from "../oci/pull-error.ts";
import { messageOf } from "../telemetry/logger.ts";
import type { ReadSecret } from "./pull-secrets.ts";
import type { StatusStore } from "./status-writer.ts";

export function statusStore(client: KubeClient, name: string): StatusStore {
  return {
    read: (signal) => client.find(nodeImageKind, name, { signal }),
    async write({ metadata }, status, signal) {
      try {
        // The status subresource ignores the spec, so none is sent. Labels that are left out would lose their owners.
        return await client.replace(nodeImageKind, { metadata, status }, { subresource: "status", signal });
      } catch (error) {
        if (isConflict(error) || isNotFound(error)) return undefined;
        throw error;
      }
    },
  };
}

/** `ownNamespace` is that of a reference that names none. */
export function secretReader(client: KubeClient, ownNamespace: string): ReadSecret {
  return async (reference, signal) => {
    const { name } = reference;
    const namespace = reference.namespace || ownNamespace;
    const source = `Secret ${namespace}/${name}`;
    try {
      const { data } = await client.get(secrets, { namespace, name }, { signal });
      return { source, logins: parsePullSecret(data, source) };
    } catch (error) {
      signal.throwIfAborted();
      const grant = `nodeimage grant ${name} -n ${namespace} --daemon-namespace ${ownNamespace}`;
      return { source, problem: secretProblem(error, source, grant) };
    }
  };
}

function secretProblem(error: unknown, source: string, grant: string): PullError {
  if (error instanceof PullError) return error;
  if (isNotFound(error)) {
    return new PullError("SecretUnavailable", `${source} does not exist; create it, or correct pullSecrets`);
  }
  if (hasStatus(error, 403)) {
    const message = `the daemon may not read ${source}; run "${grant}", or list it in the chart value pullSecrets`;
    return new PullError("SecretUnavailable", message);
  }
  // An outage of the API server says nothing about the entry, so it uses no attempt.
  return new PullError("SecretUnavailable", `cannot read ${source} now: ${messageOf(error)}`, { recovery: "waiting" });
}
