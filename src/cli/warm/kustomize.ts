// Kustomize changes images, namespaces and placements, so the files beside a Kustomization are not what gets applied.
import { basename, dirname } from "node:path";
import type { Manifest } from "../../files/manifests.ts";

const fileNames = /^(kustomization\.ya?ml|Kustomization)$/;

export function refuseKustomization(file: string, manifests: readonly Manifest[]): void {
  const found = manifests.find(({ value }) => {
    // Kustomize needs neither field. Flux's kind of the same name has both, and another group.
    const { apiVersion, kind } = value as { apiVersion?: unknown; kind?: unknown };
    if (typeof apiVersion === "string") return apiVersion.startsWith("kustomize.config.k8s.io/");
    return kind === "Kustomization" || fileNames.test(basename(file));
  });
  if (!found) return;
  const command = `kubectl kustomize ${file === "-" ? "DIR" : dirname(file)} | nodeimage warm -f -`;
  throw new Error(`${found.locate([])}: this is a Kustomization, which may change the images; run: ${command}`);
}
