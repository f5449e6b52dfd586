// One object of another project, and what there is to say about its conversion.
import * as z from "zod";
import {
  imageCacheKind,
  namespacedImageCacheKind,
  objectNameSchema,
  type NamespacedImageCacheSpec,
  type SecretReference,
} from "../api/v1alpha1/index.ts";
import type { Manifest, Path } from "../files/manifests.ts";
import { lastAppliedAnnotation } from "../kube/resource.ts";

export interface Draft {
  kind: string;
  /** Added to the name, where one object becomes several. */
  suffix?: string;
  spec: object;
}

export interface ConvertOptions {
  /** That of the objects which name none. */
  readonly namespace?: string;
  /** Namespaced objects become NamespacedImageCaches. */
  readonly keepNamespaces?: boolean;
}

export type Converter = (source: Source) => Draft[];

const stringMap = z.record(z.string(), z.string()).optional();

const metadataSchema = z.object({
  name: objectNameSchema,
  namespace: z.string().optional(),
  labels: stringMap,
  annotations: stringMap,
});

/** What a server writes into metadata, which is no loss. */
const serverFields = ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"];

/** These describe the old object, or are orders to its controller. */
const foreignKey = /^([^/]+\.)?(kruise\.io|kubefledged\.io|kubeedge\.io)\//;

export class Source {
  /** Each starts with the file, line, object and field. */
  readonly notes: string[] = [];
  readonly metadata: z.infer<typeof metadataSchema>;
  readonly keepsNamespace: boolean;
  readonly #manifest: Manifest;
  readonly #defaultNamespace: string | undefined;
  #title: string;

  constructor(manifest: Manifest, kind: string, { namespace, keepNamespaces = false }: ConvertOptions) {
    this.keepsNamespace = keepNamespaces;
    this.#manifest = manifest;
    this.#defaultNamespace = namespace;
    this.#title = kind;
    const metadata = this.#parse("metadata", metadataSchema);
    this.#title = `${kind}/${metadata.name}`;
    this.#noteLosses(manifest.value, { metadata }, [], ["apiVersion", "kind", "spec", "status", ...serverFields]);
    const annotations = Object.entries(metadata.annotations ?? {}).filter(([key]) => {
      if (foreignKey.test(key)) this.drop(["metadata", "annotations", key], "it is for the other project's controller");
      return !foreignKey.test(key) && key !== lastAppliedAnnotation;
    });
    this.metadata = { ...metadata, annotations: annotations.length > 0 ? Object.fromEntries(annotations) : undefined };
  }

  /** Reads the spec, and names each field that `schema` does not know. */
  spec<Spec>(schema: z.ZodType<Spec>): Spec {
    const spec = this.#parse("spec", schema);
    this.#noteLosses(valueAt(this.#manifest.value, ["spec"]), spec, ["spec"]);
    return spec;
  }

  /** The namespace of the object. Undefined leaves it to whoever applies it. */
  get namespace(): string | undefined {
    return this.metadata.namespace || this.#defaultNamespace;
  }

  /** A cache, from an object that has a namespace. */
  cache(spec: NamespacedImageCacheSpec): Draft {
    return { kind: (this.keepsNamespace ? namespacedImageCacheKind : imageCacheKind).kind, spec };
  }

  /** The namespace in which the field at `path` looks things up. */
  namespaceFor(path: Path): string | undefined {
    if (this.keepsNamespace) return undefined;
    const { namespace } = this;
    if (!namespace) this.note(path, 'taken to be in the namespace "default"; pass --namespace for another');
    return namespace || "default";
  }

  /** References to Secrets that the object names within its own namespace. */
  pullSecrets(path: Path, names: readonly string[] = []): SecretReference[] | undefined {
    if (names.length === 0) return undefined;
    const namespace = this.namespaceFor(path);
    if (namespace) this.noteSecretAccess(path, namespace);
    else
      this.note(
        path,
        `let the daemons read them: nodeimage grant ${names.join(" ")} -n ${this.namespace ?? "NAMESPACE"}`,
      );
    return names.map((name) => ({ namespace, name }));
  }

  noteSecretAccess(path: Path, namespace: string): void {
    this.note(path, `unless nodeimage is installed in "${namespace}", list that namespace in the chart's pullSecrets`);
  }

  note(path: Path, text: string): void {
    this.notes.push(this.#say(path, text));
  }

  /** Names a field that is not carried over, if the object has it. */
  drop(path: Path, why: string): void {
    if (valueAt(this.#manifest.value, path) !== undefined) this.note(path, `not carried over: ${why}`);
  }

  error(path: Path, text: string): Error {
    return new Error(this.#say(path, text));
  }

  #say(path: Path, text: string): string {
    return `${this.#manifest.locate(path)}: ${this.#title}: ${z.core.toDotPath(path)}: ${text}`;
  }

  #parse<Value>(field: string, schema: z.ZodType<Value>): Value {
    const result = schema.safeParse(valueAt(this.#manifest.value, [field]));
    if (result.success) return result.data;
    const errors = result.error.issues.map((issue) => {
      const path = [field, ...issue.path];
      return this.error(path, this.#explain(issue, path));
    });
    throw new AggregateError(errors);
  }

  #explain(issue: z.core.$ZodIssue, path: Path): string {
    const value = valueAt(this.#manifest.value, path);
    if (value === undefined) return "it is missing";
    const wantsText = issue.code === "invalid_type" && issue.expected === "string";
    if (!wantsText || typeof value === "object") return issue.message;
    const typed = this.#manifest.spelling(path) ?? JSON.stringify(value);
    return `without quotes, ${typed} is the ${typeof value} ${JSON.stringify(value)}; write "${typed}"`;
  }

  #noteLosses(given: unknown, kept: unknown, path: Path, ignored: readonly string[] = []): void {
    if (typeof given !== "object" || given === null) return;
    for (const [name, value] of Object.entries(given)) {
      if (ignored.includes(name)) continue;
      const key = Array.isArray(given) ? Number(name) : name;
      const counterpart = valueAt(kept, [key]);
      if (counterpart === undefined) this.drop([...path, key], "nodeimage has no such field");
      else this.#noteLosses(value, counterpart, [...path, key], path.length === 0 ? serverFields : []);
    }
  }
}

function valueAt(root: unknown, path: Path): unknown {
  let value = root;
  for (const key of path) {
    value = typeof value === "object" && value && Object.hasOwn(value, key) ? Reflect.get(value, key) : undefined;
  }
  return value;
}
