/** Shortens a name that is too long, and keeps different names different. */
export function fitName(name: string, maxLength: number): string {
  if (name.length <= maxLength) return name;
  const suffix = `-${fingerprint(name)}`;
  return name.slice(0, maxLength - suffix.length).replace(/[.-]+$/, "") + suffix;
}

/**
 * 16 hex digits that tell texts apart, and are no defence against a chosen collision. They are stored, so they must
 * never change. The API package runs wherever zod does, with or without node:crypto.
 */
export function fingerprint(text: string): string {
  return checksum(text, 0x01000193) + checksum(text, 0x5bd1e995);
}

/** FNV-1a, with a choice of multiplier. */
function checksum(text: string, multiplier: number): string {
  let sum = 0x811c9dc5;
  for (let at = 0; at < text.length; at++) sum = Math.imul(sum ^ text.charCodeAt(at), multiplier);
  return (sum >>> 0).toString(16).padStart(8, "0");
}
