/** A file name as the kernel has it: any bytes, held one to a character. */
export type ByteString = string;

export function toByteString(text: string): ByteString {
  return Buffer.from(text).toString("latin1");
}

export function displayName(name: ByteString): string {
  return JSON.stringify(Buffer.from(name.slice(0, 200), "latin1").toString());
}

/** The form that node:fs takes. It would encode a string as UTF-8, which is right only for ASCII. */
export function fsPath(path: ByteString): string | Buffer {
  return /[\x80-\xff]/.test(path) ? Buffer.from(path, "latin1") : path;
}
