import assert from "node:assert/strict";
import { existsSync, globSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { projectRoot } from "./project.ts";

const pages = globSync(["*.md", "docs/**/*.md"], { cwd: projectRoot });

/** Without its code blocks, where a comment looks like a heading. */
const prose = (page) => readFileSync(join(projectRoot, page), "utf8").replaceAll(/^ *```.*?^ *```/gms, "");

/** The anchors that GitHub gives to headings. A heading that comes again gets -1, -2 and so on. */
function anchorsOf(page) {
  const slugs = [...prose(page).matchAll(/^#+ (.+)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replaceAll(/[^\p{L}\p{N} _-]/gu, "")
      .replaceAll(" ", "-"),
  );
  return slugs.map((slug, index) => {
    const repeats = slugs.slice(0, index).filter((earlier) => earlier === slug).length;
    return repeats > 0 ? `${slug}-${repeats}` : slug;
  });
}

/** The links and pictures that have no scheme, with each `file` as a path from the project's root. */
function linksOf(page) {
  return [...prose(page).matchAll(/\]\((?![a-z]+:)([^)\s]+)/g)].map(([, target]) => {
    const [path, anchor] = target.split("#");
    return { page, target, anchor, file: path ? join(dirname(page), path) : page };
  });
}

test("each link in the manual leads to a file, and to a heading if it names one", () => {
  const links = pages.flatMap(linksOf);
  assert.notEqual(links.length, 0);
  const broken = links
    .filter(({ file, anchor }) => !existsSync(join(projectRoot, file)) || (anchor && !anchorsOf(file).includes(anchor)))
    .map(({ page, target }) => `${page}: ${target}`);
  assert.deepEqual(broken, []);
});
