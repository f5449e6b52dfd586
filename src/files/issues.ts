import type { ZodError } from "zod";

/** What is wrong with a file's content, on one line. It names keys, and never a value. */
export function describeIssues({ issues }: ZodError): string {
  return issues.map(({ path, message }) => `${path.join(".") || "the document"}: ${message}`).join("; ");
}
