/** A runtime's errors quote whole URLs and response bodies. This leaves what is safe for a status, on one line. */
export function redact(text: string, secrets: readonly string[] = []): string {
  return (
    secrets
      // Blanking every "a" would give a short password away, and garble the rest.
      .filter((secret) => secret.length >= 4)
      .reduce((rest, secret) => rest.replaceAll(secret, "[redacted]"), text)
      .replace(/(https?:\/\/)(?:[^\s"/]*@)?([^\s"/?]+)([^\s"]*?)(?=:?(?:\s|$)|\\?")/gi, safeUrl)
      .replace(/\?[^\s"]*=[^\s"]*/g, "")
      .replace(/\b(Bearer|Basic) [\w.~+/=-]{16,}/g, "$1 [redacted]")
      .replace(/\beyJ[\w-]+\.[\w.-]+/g, "[redacted]")
      .replace(/((?:token|signature|password|secret)(?:=|\\?": ?\\?"))[^\s"&\\]+/gi, "$1[redacted]")
      .replace(/\s+/g, " ")
  );
}

/** Only the registry API's own paths are kept: some stores put the signature in the path. */
function safeUrl(_url: string, scheme: string, host: string, rest: string): string {
  return scheme + host + (/^\/v2\/[^?]+\/(?:manifests|blobs)\/[^/?]+/.exec(rest)?.[0] ?? "");
}
