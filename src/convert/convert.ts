// Turns other projects' objects into ours.
import * as z from "zod";
import { apiVersion, kinds, namespacedImageCacheKind, type ObjectMeta } from "../api/v1alpha1/index.ts";
import { keyOf } from "../kube/resource.ts";
import { messageOf } from "../telemetry/logger.ts";
import * as kruise from "./kruise.ts";
import * as kubeFledged from "./kube-fledged.ts";
import * as kubeEdge from "./kubeedge.ts";
import type { Manifest } from "../files/manifests.ts";
import { Source, type Converter, type ConvertOptions, type Draft } from "./source.ts";

const projects: { group: string; versions: string[]; converters: Record<string, Converter> }[] = [
  {
    group: "apps.kruise.io",
    versions: ["v1alpha1", "v1beta1"],
    converters: {
      NodeImage: kruise.nodeImage,
      ImagePullJob: kruise.imagePullJob,
      ImageListPullJob: kruise.imageListPullJob,
    },
  },
  { group: "kubefledged.io", versions: ["v1alpha2"], converters: { ImageCache: kubeFledged.imageCache } },
  {
    group: "operations.kubeedge.io",
    versions: ["v1alpha1", "v1alpha2"],
    converters: { ImagePrePullJob: kubeEdge.imagePrePullJob, NodeUpgradeJob: kubeEdge.nodeUpgradeJob },
  },
];

/** A kind that is only misspelt is a mistake, and not some other kind to leave out. */
const looseOrder = new Intl.Collator("en", { sensitivity: "base", ignorePunctuation: true });

const headerSchema = z.object({ apiVersion: z.string(), kind: z.string() });

export interface Converted {
  apiVersion: string;
  kind: string;
  metadata: ObjectMeta;
  spec: object;
}

export interface Conversion {
  objects: Converted[];
  /** What was left out or has changed its meaning. */
  notes: string[];
  /** With any of these, `objects` is incomplete. */
  errors: string[];
}

export function convert(manifests: readonly Manifest[], options: ConvertOptions = {}): Conversion {
  const conversion: Conversion = { objects: [], notes: [], errors: [] };
  const attempt = (step: () => void) => {
    try {
      step();
    } catch (error) {
      for (const each of error instanceof AggregateError ? error.errors : [error]) {
        conversion.errors.push(messageOf(each));
      }
    }
  };

  const drafts: { source: Source; draft: Draft; name: string }[] = [];
  const sources: Source[] = [];
  for (const manifest of manifests) {
    attempt(() => {
      const header = headerSchema.safeParse(manifest.value).data;
      if (!header)
        throw new Error(`${manifest.locate([])}: this is no Kubernetes object: it needs apiVersion and kind`);
      const converter = converterFor(manifest, header);
      if (!converter) {
        conversion.notes.push(`${manifest.locate([])}: ${header.kind} of ${header.apiVersion}: left out`);
        return;
      }
      const source = new Source(manifest, header.kind, options);
      sources.push(source);
      const own = converter(source);
      for (const draft of own) drafts.push({ source, draft, name: source.metadata.name + (draft.suffix ?? "") });
      if (own.some(isNamespaced)) return;
      source.drop(["metadata", "namespace"], "the new kind is cluster-scoped, so its name must be unique");
    });
  }

  // In a kind that has no namespace, objects that only a namespace told apart get it in their names.
  const namesakes = Map.groupBy(drafts, ({ draft, name }) => `${draft.kind}/${name}`);
  const taken = new Set<string>();
  for (const { source, draft, name } of drafts) {
    attempt(() => {
      const { namespace: own } = source.metadata;
      const shared = !isNamespaced(draft) && namesakes.get(`${draft.kind}/${name}`)?.length !== 1;
      const object = finish(source, draft, shared && own ? `${own}-${name}` : name);
      const key = `${object.kind}/${keyOf(object.metadata)}`;
      if (taken.has(key)) throw source.error(["metadata", "name"], `an earlier object becomes ${key} too: rename one`);
      taken.add(key);
      conversion.objects.push(object);
    });
  }
  return { ...conversion, notes: [...sources.flatMap(({ notes }) => notes), ...conversion.notes] };
}

function converterFor(manifest: Manifest, header: z.infer<typeof headerSchema>): Converter | undefined {
  const [group, version = ""] = header.apiVersion.split("/");
  const project = projects.find((each) => each.group === group);
  const kind = Object.keys(project?.converters ?? {}).find((known) => looseOrder.compare(known, header.kind) === 0);
  if (!project || !kind) return undefined;
  if (kind !== header.kind) throw new Error(`${manifest.locate(["kind"])}: "${header.kind}" is spelt ${kind}`);
  if (!project.versions.includes(version)) {
    const known = project.versions.join(" and ");
    throw new Error(`${manifest.locate(["apiVersion"])}: ${kind} is known in ${known}, not in "${version}"`);
  }
  return project.converters[kind];
}

function isNamespaced({ kind }: Draft): boolean {
  return kind === namespacedImageCacheKind.kind;
}

function finish(source: Source, draft: Draft, name: string): Converted {
  const { kind, spec } = draft;
  const { labels, annotations } = source.metadata;
  const namespace = isNamespaced(draft) ? source.namespace : undefined;
  const object = { apiVersion, kind, metadata: { name, namespace, labels, annotations }, spec };
  if (name.length > 253) throw source.error(["metadata", "name"], "the new name would have more than 253 characters");
  const [issue] = kinds.find((each) => each.kind === kind)?.schema.safeParse(object).error?.issues ?? [];
  if (issue) throw source.error(["spec"], `as ${kind}, ${z.core.toDotPath(issue.path)} is refused: ${issue.message}`);
  return object;
}
