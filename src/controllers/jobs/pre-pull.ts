import {
  imagePrePullJobKind,
  jobDefaults,
  type ImagePrePullJob,
  type ImageRequest,
  type ImageStatus,
  type NodeTask,
} from "../../api/v1alpha1/index.ts";
import { type ImageResult } from "../../entries/reports.ts";
import { shortReason, type StepResult } from "../../entries/task-progress.ts";
import { parseKey } from "../../kube/resource.ts";
import { ownerOf } from "../rollout/requests.ts";
import { settingsOf, type JobKind } from "./job.ts";

export const prePull: JobKind<ImagePrePullJob> = {
  resource: imagePrePullJobKind,
  taskType: "prepull",
  states: ["Init", "Checking", "Pulling"],
  lastEvent: "Pull",
  exclusive: false,
  item: ({ spec }) => ({ checkItems: spec.imagePrePullTemplate.checkItems ?? ["disk"] }),
  tolerance: ({ spec }) => Number(spec.imagePrePullTemplate.failureTolerate || jobDefaults.failureTolerate),
  status: (common, lines) => ({
    ...common,
    status: lines.map(({ imageStatus, ...nodeStatus }) => ({ nodeStatus, ...(imageStatus && { imageStatus }) })),
  }),
};

export function requestFor(job: ImagePrePullJob, task: NodeTask): ImageRequest {
  const { images, imageSecrets, access, retryTimes = jobDefaults.retryTimes } = job.spec.imagePrePullTemplate;
  return {
    owner: ownerOf(imagePrePullJobKind, job.metadata.name),
    // The task's UID, so that a node that gets a second turn does not show the results of its first.
    uid: task.metadata.uid,
    images: [...new Set(images)],
    ...(task.spec.sources && { sources: task.spec.sources }),
    ...(imageSecrets && { pullSecrets: [parseKey(imageSecrets)] }),
    access,
    // A TTL makes a failure final.
    pullPolicy: {
      timeoutSeconds: Math.min(settingsOf(job).timeoutSeconds, 2 ** 31 - 1),
      backoffLimit: retryTimes,
      ttlSecondsAfterFinished: 0,
    },
  };
}

/** Undefined while an image is unfinished and there is time left. */
export function pullResult(images: readonly ImageResult[], timeout: string | undefined): StepResult | undefined {
  const finished = images.every(({ phase }) => phase === "Succeeded" || phase === "Failed");
  if (!finished && !timeout) return undefined;
  const imageStatus = images.map(imageStatusOf);
  const failures = imageStatus.filter(({ state }) => state === "Failed");
  const [first] = failures;
  if (!first) return { event: "Pull", action: "Success", imageStatus };
  const cause = finished ? `${failures.length} of ${images.length} images failed` : timeout;
  const reason = `${cause}; ${first.image}: ${first.reason}`;
  return { event: finished ? "Pull" : "TimeOut", action: "Failure", reason, imageStatus };
}

function imageStatusOf({ image, phase, reason, message }: ImageResult): ImageStatus {
  if (phase === "Succeeded") return { image, state: "Successful" };
  const parts = [phase !== "Failed" && `still ${phase}`, reason, message];
  return { image, state: "Failed", reason: shortReason(parts.filter(Boolean).join(": ")) };
}
