import { createHash, type Hash } from "node:crypto";

/** `sha256:` or `sha512:` and lower-case hex. Checked, so it is safe in a path or a URL. */
export type Digest = string & { readonly checked: unique symbol };

export function isDigest(text: string): text is Digest {
  return /^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$/.test(text);
}

export function splitDigest(digest: Digest): { algorithm: string; hex: string } {
  const colon = digest.indexOf(":");
  return { algorithm: digest.slice(0, colon), hex: digest.slice(colon + 1) };
}

export class Digester {
  readonly #algorithm: string;
  readonly #hash: Hash;

  /** Uses the algorithm of `like`, so that the two can be compared. */
  constructor(like?: Digest) {
    this.#algorithm = like ? splitDigest(like).algorithm : "sha256";
    this.#hash = createHash(this.#algorithm);
  }

  update(bytes: Uint8Array | string): this {
    this.#hash.update(bytes);
    return this;
  }

  digest(): Digest {
    return `${this.#algorithm}:${this.#hash.digest("hex")}` as Digest;
  }
}

export function digestOf(bytes: Uint8Array | string, like?: Digest): Digest {
  return new Digester(like).update(bytes).digest();
}

/** The ID of each layer together with all below it: image-spec, config.md, "Layer ChainID". */
export function chainIds(diffIds: readonly Digest[]): Digest[] {
  let below: Digest | undefined;
  return diffIds.map((diffId) => (below = below ? digestOf(`${below} ${diffId}`) : diffId));
}
