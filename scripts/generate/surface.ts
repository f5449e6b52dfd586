// What users' programs rely on, one fact a line, taken from the product itself. docs/compatibility.md has the rules.
import { globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import manifest from "../../package.json" with { type: "json" };
import * as api from "../../src/api/index.ts";
import { kinds, type KindDescriptor } from "../../src/api/v1alpha1/index.ts";
import { projectRoot } from "../project.ts";
import { customResourceDefinition } from "./crd.ts";
import { commands } from "./flags.ts";

export const surfaceFile = "docs/surface.txt";

const header = `# What the last release offered to programs. "make surface" rewrites it at a release, and nothing else does.
# See compatibility.md.
`;

const read = (path: string) => readFileSync(join(projectRoot, path), "utf8");

export function releasedSurface(): string[] {
  return read(surfaceFile)
    .split(/\r?\n/)
    .filter((line) => line && !line.startsWith("#"));
}

export function currentSurface(): string[] {
  const sources = globSync("src/**/*.ts", { cwd: projectRoot, exclude: ["**/*.test.ts"] });
  return [
    ...kinds.flatMap(resourceLines),
    ...commandLines(),
    ...schemaLines("value .Values", JSON.parse(read("charts/nodeimage/values.schema.json")) as Schema),
    ...sources.flatMap((path) => metricLines(read(path))),
    ...packageLines(),
  ];
}

export function surfaceText(): string {
  return `${header}${[...new Set(currentSurface())].sort().join("\n")}\n`;
}

/** The released lines that no longer hold and that no upgrade step names, each with the names that a step must give. */
export function unannouncedBreaks(released: readonly string[], current: readonly string[], changelog: string) {
  const steps = upgradeSteps(changelog);
  return brokenPromises(released, current)
    .map((line) => ({ line, names: namesOf(line, current) }))
    .filter(({ names }) => !steps.some((step) => names.every((name) => step.includes(name))));
}

/** For each item under the newest release's "Upgrading" heading, the words that it has in code spans. */
function upgradeSteps(changelog: string): string[][] {
  const [, newest = ""] = changelog.split(/^## /m);
  const section = newest.split(/^### /m).find((text) => text.startsWith("Upgrading")) ?? "";
  return section.split(/^(?:-|\d+\.) /m).map((step) => wordsOf(step.match(/`[^`]*`/g)?.join(" ") ?? ""));
}

const wordsOf = (text: string): string[] => text.match(/[\w-]+/g) ?? [];

/** The outermost command, field or other thing that has gone. If it is still there: its name, and what it has lost. */
function namesOf(line: string, current: readonly string[]): string[] {
  const [subject = "", detail = ""] = line.split(/ (?:can be|is|has|takes|requires only:.*|VALUE$)/);
  const path = wordsOf(subject);
  const paths = current.map((each) => `${wordsOf(each).join(" ")} `);
  const gone = path.find((_, at) => !paths.some((each) => each.startsWith(`${path.slice(0, at + 1).join(" ")} `)));
  return gone ? [gone] : [...path.slice(-1), ...wordsOf(detail).slice(-1)];
}

/** The promised lines that no longer hold. One that says `requires only` also holds if less is required now. */
export function brokenPromises(promised: readonly string[], current: readonly string[]): string[] {
  const split = (line: string) => line.split(" requires only: ") as [string, string | undefined];
  const now = new Map(current.map(split));
  return promised.filter((line) => {
    const [subject, allowed] = split(line);
    const required = now.get(subject)?.split(" ") ?? [];
    return !now.has(subject) || required.some((name) => name !== "-" && !allowed?.split(" ").includes(name));
  });
}

const requires = (subject: string, names: readonly string[]) =>
  `${subject} requires only: ${names.toSorted().join(" ") || "-"}`;

export function resourceLines(kind: KindDescriptor): string[] {
  const { group, names, scope, versions } = customResourceDefinition(kind).spec;
  return [
    `resource ${names.kind} is ${scope}`,
    ...[names.plural, ...(names.shortNames ?? [])].map((name) => `resource ${names.kind} is called ${name}`),
    ...versions.flatMap(({ name, schema }) => [
      `resource ${names.kind} is in ${group}/${name}`,
      ...schemaLines(`field ${name} ${names.kind}`, schema.openAPIV3Schema as Schema),
    ]),
  ];
}

interface Schema {
  $ref?: string;
  definitions?: Record<string, Schema>;
  type?: string | string[];
  "x-kubernetes-int-or-string"?: boolean;
  enum?: unknown[];
  required?: string[];
  properties?: Record<string, Schema>;
  additionalProperties?: Schema | boolean;
  items?: Schema;
}

function schemaLines(path: string, given: Schema, root = given): string[] {
  const schema = root.definitions?.[given.$ref?.replace("#/definitions/", "") ?? ""] ?? given;
  const { type = "string", properties, additionalProperties: values, items } = schema;
  const types = schema["x-kubernetes-int-or-string"] ? ["integer", "string"] : [type].flat();
  const choices = schema.enum?.map((value) => JSON.stringify(value));
  return [
    ...(properties
      ? [requires(path, schema.required ?? [])]
      : (choices ?? types).map((what) => `${path} can be ${what}`)),
    ...Object.entries(properties ?? {}).flatMap(([name, field]) => schemaLines(`${path}.${name}`, field, root)),
    ...(typeof values === "object" ? schemaLines(`${path}.*`, values, root) : []),
    ...(items ? schemaLines(`${path}[]`, items, root) : []),
  ];
}

function commandLines(): string[] {
  return [...commands].flatMap(([path, { options, registeredArguments }]) => [
    requires(`command ${path}`, [
      ...registeredArguments.flatMap(({ required }, at) => (required ? [`argument-${at + 1}`] : [])),
      ...options.flatMap(({ mandatory, long }) => (mandatory && long ? [long] : [])),
    ]),
    ...registeredArguments.map(
      ({ variadic }, at) => `command ${path} takes argument-${at + 1}${variadic ? "..." : ""}`,
    ),
    ...options.flatMap(({ long, short, required, envVar, argChoices = [] }) => [
      `flag ${path} ${long}${required ? " VALUE" : ""}`,
      ...[short, envVar].flatMap((other) => (other ? [`flag ${path} ${long} is also ${other}`] : [])),
      ...argChoices.map((choice) => `flag ${path} ${long} can be ${choice}`),
    ]),
  ]);
}

/** Metrics are registered as their components start, so this reads the calls in the source. */
export function metricLines(source: string): string[] {
  const calls = /(?:\.|new )(counter|gauge|histogram)\(\s*(\{(?:\$\{[^}]*\}|[^}])*)?/gi;
  return [...source.matchAll(calls)].flatMap(([call, type = "", definition = ""]) => {
    if (definition.includes("...definition")) return [];
    const [, name] = /\bname: "(\w+)"/.exec(definition) ?? [];
    const [, labels] = /\blabelNames: (\[[^\]]*\])/.exec(definition) ?? [];
    if (!name || (!labels && definition.includes("labelNames"))) {
      throw new Error(`write out this metric's name and labels, so that ${surfaceFile} can list them: ${call}`);
    }
    return [
      `metric ${name} is a ${type.toLowerCase()}`,
      ...(labels?.match(/\w+/g) ?? []).map((label) => `metric ${name} has the label ${label}`),
    ];
  });
}

function packageLines(): string[] {
  const typeLists = [...read("src/api/index.ts").matchAll(/^export type \{([^}]*)\}/gm)];
  return [
    ...Object.keys(manifest.bin).map((name) => `bin ${name}`),
    ...Object.keys(manifest.exports).map((path) => `export path ${join(manifest.name, path)}`),
    ...Object.keys(api).map((name) => `export ${name}`),
    ...typeLists.flatMap(([, list]) => list?.match(/\w+(?=\s*(?:,|$))/g) ?? []).map((name) => `export type ${name}`),
  ];
}
