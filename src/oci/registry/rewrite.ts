// The `rewrite` tables of k3s and RKE2: Go regular expressions that give a repository another path on a mirror.

export interface Rewrite {
  readonly pattern: RegExp;
  /** In Go's form: `$1`, `${1}`, `$name`, `$$`. */
  readonly template: string;
}

const anchors: Partial<Record<string, string>> = { "\\A": "^", "\\z": "$", "(?P<": "(?<" };

/** Undefined for an expression that Go refuses, or that would mean something else here. */
function parseRewrite(expression: string, template: string): Rewrite | undefined {
  if (/\(\?<?[=!]|\\[1-9k]|\[:\^?\w+:\]/.test(expression)) return undefined;
  const source = expression
    .replace(/^\(\?i\)/, "")
    .replace(/\(\?P<|\\./g, (token) =>
      /^\\[ -/:-@[-`{-~]/.test(token) ? `\\x${token.charCodeAt(1).toString(16)}` : (anchors[token] ?? token),
    );
  try {
    return { pattern: new RegExp(source, expression.startsWith("(?i)") ? "giu" : "gu"), template };
  } catch {
    return undefined;
  }
}

/** The first rule that changes `path` decides. */
export function rewritePath(path: string, rewrites: readonly Rewrite[] = []): string {
  const changed = rewrites.map((rewrite) => replaceAll(path, rewrite)).find((result) => result !== path);
  return changed?.split("/").filter(Boolean).join("/") ?? path;
}

function replaceAll(text: string, { pattern, template }: Rewrite): string {
  let result = "";
  let end: number | undefined;
  for (const match of text.matchAll(pattern)) {
    // Go skips an empty match that touches the one before, so `(.*)` matches once.
    if (match[0] === "" && match.index === end) continue;
    result += text.slice(end ?? 0, match.index) + expand(template, match);
    end = match.index + match[0].length;
  }
  return result + text.slice(end ?? 0);
}

/** A name is as long as it can be: `$1x` is the group `1x`, and a group that is not there is empty. */
function expand(template: string, match: RegExpExecArray): string {
  return template.replace(/\$(?:\$|\{(\w+)\}|(\w+))/g, (_, braced?: string, bare?: string) => {
    const name = braced ?? bare;
    if (name === undefined) return "$";
    return (/^(0|[1-9]\d*)$/.test(name) ? match[Number(name)] : match.groups?.[name]) ?? "";
  });
}

/** `unusable` holds the expressions that were left out. */
export function parseRewrites(table: Readonly<Record<string, string>>): { rewrites: Rewrite[]; unusable: string[] } {
  const parsed = Object.entries(table).map(([expression, to]) => ({ expression, rule: parseRewrite(expression, to) }));
  return {
    rewrites: parsed.flatMap(({ rule }) => rule ?? []),
    unusable: parsed.flatMap(({ expression, rule }) => (rule ? [] : [expression])),
  };
}
