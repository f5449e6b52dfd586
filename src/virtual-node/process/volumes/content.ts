// The files of a ConfigMap, Secret, downward API or projected volume.
import { normalize } from "node:path";
import type { BoundPod } from "../../provider.ts";
import type { TokenSource } from "../../tokens.ts";
import { podField, resourceField, type Sources } from "../environment.ts";
import { membersOf, securityOf, type Volume } from "../spec.ts";

/** Each key is a file below the volume, with no `.`, `..` or empty part. */
export type Files = Map<string, { readonly bytes: Buffer; readonly mode: number; readonly owner?: number }>;

type Projection = NonNullable<NonNullable<Volume["projected"]>["sources"]>[number];

/** The other three kinds are each a projected volume with one source. Undefined for a volume without content. */
export function projectionOf({ configMap, secret, downwardAPI, projected }: Volume): Volume["projected"] {
  const single = configMap ?? secret ?? downwardAPI;
  if (!single) return projected;
  const source = { configMap, downwardAPI, secret: secret && { ...secret, name: secret.secretName } };
  return { defaultMode: single.defaultMode, sources: [source] };
}

export async function filesOf(
  { sources: projections = [], defaultMode = 0o644 }: NonNullable<Volume["projected"]>,
  sources: Sources,
  token: (source: TokenSource) => Promise<string>,
): Promise<Files> {
  const files: Files = new Map();
  const add = (path: string, content: string | Buffer, mode = defaultMode, owner?: number) => {
    files.set(pathInVolume(path), { bytes: Buffer.from(content), mode: mode & 0o777, owner });
  };
  for (const projection of projections) {
    const { configMap, secret, downwardAPI, serviceAccountToken } = projection;
    if (serviceAccountToken) {
      // As with the kubelet, a token is private if it is known who must read it.
      const owner = soleUser(sources.pod);
      const isPrivate = owner !== undefined || sources.pod.spec.securityContext?.fsGroup !== undefined;
      add(serviceAccountToken.path, await token(serviceAccountToken), isPrivate ? 0o600 : defaultMode, owner);
    }
    for (const { path, mode, fieldRef, resourceFieldRef } of downwardAPI?.items ?? []) {
      if (fieldRef) add(path, podField(fieldRef.fieldPath, sources), mode);
      if (resourceFieldRef) add(path, resourceField(resourceFieldRef, sources), mode);
    }
    const reference = configMap ?? secret;
    if (!reference) continue;
    const data = dataOf(projection, sources);
    const named = `${configMap ? "configmap" : "secret"} "${reference.name}"`;
    if (!data && !reference.optional) throw new Error(`${named} not found`);
    if (!reference.items?.length) for (const [key, bytes] of data ?? []) add(key, bytes);
    for (const { key, path, mode } of reference.items ?? []) {
      const bytes = data?.get(key);
      if (bytes) add(path, bytes, mode);
      else if (!reference.optional) throw new Error(`${named} has no key ${key}`);
    }
  }
  return files;
}

/** The `runAsUser` of every container, if they all have the same. */
function soleUser(pod: BoundPod): number | undefined {
  const [first, ...others] = membersOf(pod).map(({ container }) => securityOf(pod, container).runAsUser);
  return others.every((user) => user === first) ? first : undefined;
}

/** The API server lets through `.`, which is the volume itself, and `./..data`, which is a name of the writer's. */
function pathInVolume(path: string): string {
  const clean = normalize(path).replace(/\/$/, "");
  if (/^(\.?$|\.\.|\/)/.test(clean)) throw new Error(`${JSON.stringify(path)} is not a file's path in a volume`);
  return clean;
}

function dataOf({ configMap, secret }: Projection, sources: Sources): Map<string, Buffer> | undefined {
  const decode = (data: Record<string, string> = {}, encoding: BufferEncoding) =>
    Object.entries(data).map(([key, value]) => [key, Buffer.from(value, encoding)] as const);
  if (configMap) {
    const found = sources.configMaps.get(configMap.name ?? "");
    return found && new Map([...decode(found.data, "utf8"), ...decode(found.binaryData, "base64")]);
  }
  const found = sources.secrets.get(secret?.name ?? "");
  return found && new Map(decode(found.data, "base64"));
}
