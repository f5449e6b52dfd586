import { apiVersion, type KindDescriptor } from "../../src/api/v1alpha1/index.ts";
import { openApiSchema, type Schema } from "./openapi.ts";

export function apiReference(kinds: readonly KindDescriptor[]): string {
  const introduction = `The kinds of \`${apiVersion}\`. \`kubectl explain\` gives the same text.`;
  return ["# API reference", introduction, ...kinds.flatMap(kindSection)].join("\n\n") + "\n";
}

function kindSection(kind: KindDescriptor): string[] {
  const { description, properties = {} } = openApiSchema(kind);
  const columns = kind.columns.map(({ name, wide, description }) => [
    `\`${name.toUpperCase()}\`${wide ? " (with `-o wide`)" : ""}`,
    description,
  ]);
  return [
    `## ${kind.kind}`,
    `${description} It is ${kind.namespaced ? "namespaced" : "cluster-scoped"}.`,
    ...Object.entries(properties)
      .filter(([, schema]) => schema.properties)
      .flatMap(([name, schema]) => [
        `### ${kind.kind} ${name}`,
        table(["Field", "Type", "Rules", "Meaning"], fieldRows("", schema)),
      ]),
    `### ${kind.kind} columns`,
    table(["Column", "Meaning"], columns),
  ];
}

function fieldRows(path: string, schema: Schema): string[][] {
  if (schema.items) return fieldRows(`${path}[]`, schema.items);
  if (schema.additionalProperties) return fieldRows(`${path}.*`, schema.additionalProperties);
  return Object.entries(schema.properties ?? {}).flatMap(([name, field]) => {
    const fieldPath = path ? `${path}.${name}` : name;
    if (!field.description) throw new Error(`${fieldPath} has no description`);
    const rules = [...(schema.required?.includes(name) ? ["required"] : []), ...rulesOf(field)];
    return [[`\`${fieldPath}\``, typeOf(field), rules.join("; "), field.description], ...fieldRows(fieldPath, field)];
  });
}

function typeOf(schema: Schema): string {
  if (schema.enum) return schema.enum.map((value) => `\`${String(value)}\``).join(", ");
  if (schema.items) return `list of ${typeOf(schema.items)}`;
  if (schema.additionalProperties) return `map of ${typeOf(schema.additionalProperties)}`;
  return schema.format === "date-time" ? "time" : (schema.type ?? "integer or string");
}

function rulesOf(schema: Schema): string[] {
  const { minimum = -Infinity, maximum = Infinity, maxLength } = schema;
  const maxEntries = schema.maxItems ?? schema.maxProperties;
  const keys = schema["x-kubernetes-list-map-keys"];
  return [
    minimum > -(2 ** 31) && `at least ${minimum}`,
    maximum < 2 ** 31 - 1 && `at most ${maximum}`,
    maxLength !== undefined && `up to ${maxLength} characters`,
    maxEntries !== undefined && `up to ${maxEntries} entries`,
    keys !== undefined && `unique by \`${keys.join("`, `")}\``,
    schema.default !== undefined && `default \`${JSON.stringify(schema.default)}\``,
    ...(schema["x-kubernetes-validations"] ?? []).map(({ message }) => message),
  ].filter((rule) => rule !== false);
}

function table(header: string[], rows: string[][]): string {
  return [header, header.map(() => "---"), ...rows]
    .map((cells) => `| ${cells.map((cell) => cell.replaceAll("|", "\\|")).join(" | ")} |`)
    .join("\n");
}
