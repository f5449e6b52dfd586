import { readdirSync } from "node:fs";
import { join } from "node:path";
import { projectRoot } from "./tools.ts";

const root = join(projectRoot, "test/fixtures/stored");

/** What each release stored, as record-fixtures.ts recorded it. */
export const storedReleases = readdirSync(root).map((release) => ({ release, folder: join(root, release) }));
