// Answers a shell in Cobra's format, which kubectl also expects of a plugin: a line for each candidate, then a directive.
import type { Command } from "commander";
import { imageCacheKind, imagePrePullJobKind, nodeImageKind } from "../../api/v1alpha1/index.ts";
import { connect } from "../../kube/client.ts";
import type { Resource } from "../../kube/resource.ts";
import type { ClusterFlags } from "../flags.ts";
import { suggest } from "./suggest.ts";

const directives = { files: ":0", noFiles: ":4" };
const paths = ["file", "dir", "path", "socket"];
/** The prompt stands still for as long as the cluster takes. */
const lookUpMs = 3000;

/** By placeholder, the kinds whose objects it names. */
const named: Record<string, Resource[]> = {
  node: [nodeImageKind],
  cache: [imageCacheKind],
  "kind/name": [imageCacheKind, imagePrePullJobKind],
};

export async function answer(program: Command, words: string[]): Promise<string> {
  const { prefix, candidates, placeholder = "", given } = suggest(program, words);
  // Nobody can be told here that a cluster is out of reach. The command itself will say so.
  const names = await namesOf(named[placeholder] ?? [], given).catch(() => []);
  const lines = [...candidates, ...names.map((word) => ({ word, description: undefined }))]
    .filter(({ word }) => word.startsWith(prefix))
    .map(({ word, description }) => (description ? `${word}\t${description.replaceAll(/\s+/g, " ")}` : word));
  return [...lines, paths.includes(placeholder) ? directives.files : directives.noFiles, ""].join("\n");
}

async function namesOf(kinds: Resource[], { kubeconfig, context }: ClusterFlags): Promise<string[]> {
  if (kinds.length === 0) return [];
  const client = await connect({ kubeconfig, context });
  const signal = AbortSignal.timeout(lookUpMs);
  const lists = kinds.map(async (resource) => {
    const kind = kinds.length > 1 ? `${resource.kind.toLowerCase()}/` : "";
    return (await client.list(resource, { metadataOnly: true, signal })).map(({ metadata }) => kind + metadata.name);
  });
  const names = (await Promise.all(lists).finally(() => client.close())).flat();
  // These go onto a command line, so no server may slip in anything but a name.
  return names.filter((name) => /^[\w./-]+$/.test(name));
}
