// Reads WWW-Authenticate: RFC 9110, section 11.6.1.

export type Challenge =
  | { readonly scheme: "basic" }
  | { readonly scheme: "bearer"; readonly realm: string; readonly service?: string; readonly scope?: string };

/** Of several challenges, the one that we can best answer. */
export function parseChallenge(header: string | undefined): Challenge | undefined {
  const offered = new Map<string, Map<string, string>>();
  let parameters = new Map<string, string>();
  // A name with no value starts a challenge. A quoted value may hold commas.
  for (const [, name = "", quoted, bare] of (header ?? "").matchAll(
    /([\w-]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?/g,
  )) {
    const value = quoted?.replace(/\\(.)/g, "$1") ?? bare;
    if (value === undefined) offered.set(name.toLowerCase(), (parameters = new Map<string, string>()));
    else parameters.set(name.toLowerCase(), value);
  }
  const bearer = offered.get("bearer");
  const realm = bearer?.get("realm");
  if (realm) return { scheme: "bearer", realm, service: bearer?.get("service"), scope: bearer?.get("scope") };
  return offered.has("basic") ? { scheme: "basic" } : undefined;
}
