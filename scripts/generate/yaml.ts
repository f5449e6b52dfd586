import { parseAllDocuments, stringify } from "yaml";

export const notice = (source: string) => `Generated from ${source} by "make generate". Do not edit.`;

export function yamlFile(source: string, ...documents: unknown[]): string {
  return `# ${notice(source)}\n${yamlText(documents)}`;
}

// Kubernetes reads YAML 1.1, where more words than "true" and "false" need quotes.
export function yamlText(documents: unknown[]): string {
  const options = { version: "1.1", aliasDuplicateObjects: false, lineWidth: 0 } as const;
  return documents.map((document) => stringify(document, options)).join("---\n");
}

export function yamlDocuments(text: string): unknown[] {
  return parseAllDocuments(text)
    .map((document) => {
      if (document.errors[0]) throw document.errors[0];
      return document.toJS() as unknown;
    })
    .filter((value) => value !== null);
}
