// Tells the things in a registry that nobody wants on a node, and that are easily named by mistake.
import type { Descriptor } from "../registry/repository.ts";

const kinds: readonly (readonly [RegExp, string])[] = [
  [/\.helm\./, "a Helm chart"],
  [/cosign\.simplesigning|cosign\.artifact\.sig|notary\.(v2\.)?signature/, "a signature"],
  [/sigstore\.bundle/, "a signature or an attestation"],
  [/in-toto|dsse\.envelope|docker\.attestation/, "an attestation"],
  [/spdx|cyclonedx|vnd\.syft/, "an SBOM"],
  // A runtime may run one, and an image of ours under its name would be in the way.
  [/vnd\.(module\.)?wasm\.config/, "a WebAssembly module"],
];

export interface Typed {
  readonly artifactType?: string | undefined;
  readonly config?: Descriptor | undefined;
  readonly layers?: readonly Descriptor[] | undefined;
}

/** Completes "it is". A model that carries its signature as one file among others is still a model. */
export function mistakenKind({ artifactType = "", config, layers = [] }: Typed): string | undefined {
  for (const [pattern, kind] of kinds) {
    const byLayers = layers.every(({ mediaType }) => pattern.test(mediaType)) ? layers[0]?.mediaType : undefined;
    const type = [artifactType, config?.mediaType, byLayers].find((each) => each && pattern.test(each));
    if (type) return `${kind} (${type.slice(0, 255)})`;
  }
  return undefined;
}
