// Reads the kubelet's CredentialProviderConfig.
import { readdir, stat } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { describeIssues } from "../../files/issues.ts";
import { readTextFile } from "../../files/text.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { parseGoDuration } from "../go-duration.ts";

export const durationSchema = z.string().transform(parseGoDuration).pipe(z.number("must be a duration such as 12h"));

const providerSchema = z.object({
  name: z.string().regex(/^(?!\.\.?$)[^/ ]+$/, "must be a file's name"),
  matchImages: z.array(z.string()).min(1),
  defaultCacheDuration: durationSchema,
  apiVersion: z.templateLiteral(["credentialprovider.kubelet.k8s.io/", z.enum(["v1", "v1beta1", "v1alpha1"])]),
  args: z.array(z.string()).nullish(),
  env: z.array(z.object({ name: z.string(), value: z.string() })).nullish(),
  tokenAttributes: z.object({ requireServiceAccount: z.boolean().nullish() }).nullish(),
});
const configSchema = z.object({ kind: z.literal("CredentialProviderConfig"), providers: z.array(providerSchema) });

export type Provider = z.infer<typeof providerSchema>;

/**
 * `path` is a file, or a folder whose JSON and YAML files are read in the order of their names.
 * A file of no bytes means no plugins: that is what the chart mounts on a node that has none.
 */
export async function readProviderConfig(path: string): Promise<Provider[]> {
  const files = await listFiles(path).catch((error: unknown) => {
    throw new Error(`cannot read the credential provider config: ${messageOf(error)}`);
  });
  const stats = await stat(path);
  if (stats.isFile() && stats.size === 0) return [];
  const { parseManifests } = await import("../../files/manifests.ts");
  const providers: Provider[] = [];
  for (const file of files) {
    for (const { value } of parseManifests(file, await readTextFile(file))) {
      const { data, error } = configSchema.safeParse(value);
      if (error) throw new Error(`${file} is not a CredentialProviderConfig: ${describeIssues(error)}`);
      providers.push(...data.providers);
    }
  }
  if (providers.length === 0) throw new Error(`${path} names no credential provider`);
  return providers;
}

async function listFiles(path: string): Promise<string[]> {
  if (!(await stat(path)).isDirectory()) return [path];
  const names = (await readdir(path)).filter((name) => /\.(json|ya?ml)$/.test(name));
  return names.sort().map((name) => join(path, name));
}
