// From manifests to the pods that they would make. Everything here is pure.
import * as z from "zod";
import { placementSchema } from "../../api/v1alpha1/index.ts";
import { needsOf, type PodNeeds, type PodSpec } from "../../controllers/image-cache/pod-template.ts";
import { runtimeClasses, withRuntimeClass, type Scheduling } from "../../controllers/image-cache/runtime-class.ts";
import type { Manifest, Path } from "../../files/manifests.ts";
import { keyOf } from "../../kube/resource.ts";
import { parseReference } from "../../oci/reference.ts";
import { messageOf } from "../../telemetry/logger.ts";

export interface Workload extends Omit<PodNeeds, "placement"> {
  /** Such as `Deployment/web`. */
  readonly title: string;
  readonly namespace: string;
  /** Undefined for images that no pod names, which go to every node. */
  readonly placement: PodNeeds["placement"] | undefined;
  /** Those of its images for which the kubelet would ask the registry even if the node has them. */
  readonly always: readonly string[];
}

export interface Found {
  readonly workloads: Workload[];
  /** The pull Secrets of the service accounts among the manifests, by `namespace/name`. */
  readonly accounts: Map<string, string[]>;
}

const optional = <Shape extends z.ZodRawShape>(shape: Shape) => z.object(shape).partial();
const secretsSchema = z.array(optional({ name: z.string() }));
const quantities = z.record(z.string(), z.unknown());
const containersSchema = z.array(
  optional({
    image: z.string(),
    imagePullPolicy: z.string(),
    resources: optional({ requests: quantities, limits: quantities }),
  }),
);
const { nodeName, nodeSelector, nodeSelectorTerms, tolerations, runtimeClassName } = placementSchema.shape;

const podSchema = optional({
  containers: containersSchema,
  initContainers: containersSchema,
  volumes: z.array(optional({ image: optional({ reference: z.string(), pullPolicy: z.string() }) })),
  imagePullSecrets: secretsSchema,
  serviceAccountName: z.string(),
  serviceAccount: z.string(),
  nodeName: nodeName.or(z.literal("")),
  nodeSelector,
  tolerations,
  runtimeClassName: runtimeClassName.or(z.literal("")),
  affinity: optional({
    nodeAffinity: optional({ requiredDuringSchedulingIgnoredDuringExecution: optional({ nodeSelectorTerms }) }),
  }),
});

const runtimeClassSchema = optional({ scheduling: optional({ nodeSelector, tolerations }) });

const objectSchema = z.object({
  apiVersion: z.string().optional(),
  kind: z.string(),
  metadata: optional({
    name: z.coerce.string(),
    namespace: z.string(),
    annotations: z.record(z.string(), z.unknown()),
  }).optional(),
});

/** These hold patterns and patches in the shape of a pod, and make none. */
const policyGroups = /(^|\.)(kyverno\.io|gatekeeper\.sh|apiextensions\.k8s\.io)\//;

/** Throws for a manifest that the API server would refuse, naming its line. */
export function findWorkloads(manifests: readonly Manifest[], defaultNamespace: string): Found {
  const found: Found = { workloads: [], accounts: new Map() };
  const classes = new Map<string, Scheduling>();
  for (const manifest of manifests) {
    const { apiVersion = "", kind, metadata = {} } = parse(manifest, [], manifest.value, objectSchema);
    const { name = "", annotations = {} } = metadata;
    const namespace = metadata.namespace || defaultNamespace;
    if (kind === "ServiceAccount") {
      const account = parse(manifest, [], manifest.value, optional({ imagePullSecrets: secretsSchema }));
      found.accounts.set(keyOf({ namespace, name }), needsOf(account).secretNames);
    }
    if (kind === runtimeClasses.kind && apiVersion === runtimeClasses.apiVersion) {
      classes.set(name, parse(manifest, [], manifest.value, runtimeClassSchema).scheduling ?? {});
    }
    if (policyGroups.test(apiVersion) || /^test(-success)?$/.test(String(annotations["helm.sh/hook"]))) continue;
    for (const [path, value] of podSpecsIn(manifest.value, [])) {
      const pod = parse(manifest, path, value, podSchema);
      const needs = needsOf(pod as PodSpec);
      const uses = imageUses(pod).filter(({ image }) => needs.images.includes(image));
      for (const { image, at } of uses) check(image, () => manifest.locate([...path, ...at]));
      const always = uses.filter(pullsAlways).map(({ image }) => image);
      if (uses.length === 0) continue;
      found.workloads.push({ ...needs, title: `${kind}/${name}`, namespace, always });
    }
  }
  return { ...found, workloads: found.workloads.map((workload) => withOwnClass(workload, classes)) };
}

/** A class among the manifests is about to be applied. The controller looks up any other. */
function withOwnClass(workload: Workload, classes: ReadonlyMap<string, Scheduling>): Workload {
  if (!workload.placement?.runtimeClassName || !classes.has(workload.placement.runtimeClassName)) return workload;
  const { placement, problem } = withRuntimeClass(workload.placement, (name) => classes.get(name));
  if (problem) throw new Error(`${workload.title}: ${problem.message}`);
  return { ...workload, placement };
}

/** A pod's spec is known by its shape, so that those in custom kinds, such as Argo's Rollout, are found too. */
function* podSpecsIn(value: unknown, path: Path): Generator<[Path, unknown], void, void> {
  if (typeof value !== "object" || value === null) return;
  if ("containers" in value && /^(spec|podSpec|template|podTemplate)$/.test(String(path.at(-1)))) {
    return yield [path, value];
  }
  for (const [key, inner] of Object.entries(value as Record<string, unknown>)) {
    if (path.length > 0 || (key !== "status" && key !== "metadata"))
      yield* podSpecsIn(inner, [...path, Array.isArray(value) ? Number(key) : key]);
  }
}

interface ImageUse {
  readonly image: string;
  readonly policy: string | undefined;
  readonly at: Path;
}

function imageUses(pod: z.infer<typeof podSchema>): ImageUse[] {
  const use = (image: string | undefined, policy: string | undefined, ...at: Path) =>
    image?.trim() ? [{ image: image.trim(), policy, at }] : [];
  return [
    ...(["initContainers", "containers"] as const).flatMap((list) =>
      (pod[list] ?? []).flatMap(({ image, imagePullPolicy }, at) => use(image, imagePullPolicy, list, at, "image")),
    ),
    ...(pod.volumes ?? []).flatMap(({ image }, at) => use(image?.reference, image?.pullPolicy, "volumes", at, "image")),
  ];
}

/** With the API server's default. What a digest names cannot change, so there is nothing to ask. */
function pullsAlways({ image, policy }: ImageUse): boolean {
  const { tag, digest } = parseReference(image);
  return !digest && (policy ? policy === "Always" : tag === "latest");
}

function check(image: string, locate: () => string): void {
  try {
    parseReference(image);
  } catch (error) {
    throw new Error(`${locate()}: ${messageOf(error)}`);
  }
}

/** The API server reads a list's null item, which a chart leaves for an unset value, as an empty one. */
function withEmptyItems(value: unknown, field?: string): unknown {
  if (Array.isArray(value)) return value.map((item) => withEmptyItems(item ?? (field === "values" ? "" : {})));
  if (typeof value !== "object" || value === null) return value;
  return Object.fromEntries(Object.entries(value).map(([key, inner]) => [key, withEmptyItems(inner, key)]));
}

function parse<Value>(manifest: Manifest, path: Path, value: unknown, schema: z.ZodType<Value>): Value {
  const { data, error } = schema.safeParse(withEmptyItems(value));
  const [issue] = error?.issues ?? [];
  if (!issue) return data as Value;
  const field = [...path, ...issue.path];
  const isManifest = field.length > 0 && field[0] !== "kind";
  const problem = isManifest ? `${field.join(".")}: ${issue.message}` : "this is not a manifest: it has no kind";
  throw new Error(`${manifest.locate(field)}: ${problem}`);
}
