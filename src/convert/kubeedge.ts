// KubeEdge's jobs. Ours have their shape, and v1alpha2 differs from v1alpha1 only in how an upgrade gives its digest.
import * as z from "zod";
import { imagePrePullJobSchema, nodeUpgradeJobSchema, type NodeChoice } from "../api/v1alpha1/index.ts";
import type { Path } from "../files/manifests.ts";
import type { Converter, Source } from "./source.ts";

export const imagePrePullJob: Converter = (source) => {
  const spec = source.spec(imagePrePullJobSchema.shape.spec);
  const path = ["spec", "imagePrePullTemplate"];
  checkNodeChoice(source, path, spec.imagePrePullTemplate);
  const [namespace] = spec.imagePrePullTemplate.imageSecrets?.split("/") ?? [];
  if (namespace) source.noteSecretAccess([...path, "imageSecrets"], namespace);
  return [{ kind: "ImagePrePullJob", spec }];
};

const upgradeSchema = nodeUpgradeJobSchema.shape.spec.extend({ imageDigestGatter: z.unknown().optional() });

export const nodeUpgradeJob: Converter = (source) => {
  const { image: _image, imageDigestGatter: _digest, ...spec } = source.spec(upgradeSchema);
  checkNodeChoice(source, ["spec"], spec);
  source.note(["spec", "version"], "this job upgrades nodeimage's agent, not EdgeCore: give a version of nodeimage");
  source.drop(["spec", "image"], "it holds EdgeCore; unset, each agent uses the repository that it trusts");
  source.drop(["spec", "imageDigestGatter"], "it is about EdgeCore's image; give a release's digest as its value");
  return [{ kind: "NodeUpgradeJob", spec }];
};

/** KubeEdge refuses a job that chooses no nodes, where ours would run on all of them. */
function checkNodeChoice(source: Source, path: Path, { nodeNames = [], labelSelector }: NodeChoice): void {
  if (nodeNames.length > 0 === (labelSelector !== undefined)) {
    throw source.error(path, "give either nodeNames or labelSelector, as KubeEdge requires");
  }
}
