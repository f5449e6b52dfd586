import type { NodeTask } from "../../api/v1alpha1/index.ts";
import type { Cache } from "../../kube/cache.ts";
import type { Context } from "../context.ts";
import type { Job } from "./job.ts";

export interface JobContext extends Context {
  readonly tasks: Cache<NodeTask>;
  readonly tasksOfJob: (uid: string) => NodeTask[];
  readonly tasksOfNode: (name: string) => NodeTask[];
  /** Undefined once the job has been deleted, even if another has taken its name. */
  readonly jobOf: (task: NodeTask) => Job | undefined;
}
