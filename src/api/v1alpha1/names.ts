/** Shortens a name that is too long, and keeps different names different. */
export function fitName(name: string, maxLength: number): string {
  if (name.length <= maxLength) return name;
  const suffix = `-${fingerprint(name)}`;
  return name.slice(0, maxLength - suffix.length).replace(/[.-]+$/, "") + suffix;
}

/** 64-bit FNV-1a, since the API package runs wherever zod does, with or without node:crypto. */
export function fingerprint(text: string): string {
  let hash = 0xcbf29ce484222325n;
  for (const byte of new TextEncoder().encode(text)) hash = BigInt.asUintN(64, (hash ^ BigInt(byte)) * 0x100000001b3n);
  return hash.toString(16).padStart(16, "0");
}
