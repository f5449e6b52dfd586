// kube-fledged's ImageCache. Each of its lists has its own nodes, so each becomes a cache.
import * as z from "zod";
import { labelSelectorSchema, objectNameSchema, splitImage } from "../api/v1alpha1/index.ts";
import type { Converter } from "./source.ts";

const listSchema = z.object({
  images: z.array(z.string().min(1)).min(1),
  nodeSelector: labelSelectorSchema.shape.matchLabels,
});

const specSchema = z.object({
  cacheSpec: z.array(listSchema).min(1),
  imagePullSecrets: z.array(z.object({ name: objectNameSchema })).optional(),
});

export const imageCache: Converter = (source) => {
  const { cacheSpec, imagePullSecrets } = source.spec(specSchema);
  const pullSecrets = source.pullSecrets(
    ["spec", "imagePullSecrets"],
    imagePullSecrets?.map(({ name }) => name),
  );
  return cacheSpec.map(({ images, nodeSelector = {} }, index) => {
    if (images.some((image) => splitImage(image).tag === "latest")) {
      source.note(
        ["spec", "cacheSpec", index, "images"],
        "kube-fledged pulls the tag latest again at each refresh; to follow it, set pullPolicy.refreshSeconds",
      );
    }
    const labelSelector = Object.keys(nodeSelector).length > 0 ? { matchLabels: nodeSelector } : undefined;
    return {
      ...source.cache({ images, labelSelector, pullSecrets }),
      suffix: cacheSpec.length > 1 ? `-${index + 1}` : "",
    };
  });
};
