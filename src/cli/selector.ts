import type { Command } from "commander";
import { hasStatus } from "../kube/api-error.ts";

/** The API server parses `--selector`, so a mistake in it shows only in the answer. This makes that a usage error. */
export function refuseBadSelector(command: Command, selector: string | undefined, error: unknown): void {
  if (selector && hasStatus(error, 400)) {
    command.error(`error: the API server refuses the selector '${selector}' (${error.message})`);
  }
}
