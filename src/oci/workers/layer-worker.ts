// A worker thread's entry point.
import { basename, dirname } from "node:path";
import { parentPort } from "node:worker_threads";
import { toByteString } from "../../linux/syscalls.ts";
import { assemble } from "../artifact/assemble.ts";
import { flatten } from "../layer/flatten.ts";
import { inheritAttributes } from "../layer/inherit.ts";
import { measure } from "../layer/measure.ts";
import { listIn, removeTree } from "../layer/paths.ts";
import { PullError } from "../pull-error.ts";
import { helpWrite } from "./file-queue.ts";
import type { FromWorker, Jobs, ToWorker } from "./protocol.ts";
import { RunningJob } from "./running-job.ts";
import { libraries, stages } from "./stages.ts";

function send(message: FromWorker): void {
  parentPort?.postMessage(message);
}

type Handler<Kind extends keyof Jobs> = (
  input: Jobs[Kind]["input"],
  job: RunningJob,
) => Jobs[Kind]["output"] | Promise<Jobs[Kind]["output"]>;

const handlers: { [Kind in keyof Jobs]: Handler<Kind> } = {
  ...stages,
  helpWrite: ({ files, directory }, job) => helpWrite(files, toByteString(directory), job),
  measure: (input, job) => measure(input, libraries(), job.pause),
  inherit: inheritAttributes,
  assemble: (input, job) => assemble(input, job.pause),
  flatten: (input, job) => flatten(input, job.pause),
  empty({ path }) {
    const root = toByteString(path);
    for (const name of listIn(root, "")) removeTree(root, name);
  },
  remove: ({ path }) => removeTree(toByteString(dirname(path)), toByteString(basename(path))),
};

const running = new Map<number, RunningJob>();

async function run<Kind extends keyof Jobs>(id: number, kind: Kind, input: Jobs[Kind]["input"]): Promise<void> {
  const job = new RunningJob((progress) => send({ type: "progress", id, progress }));
  running.set(id, job);
  try {
    const output = await handlers[kind](input, job);
    send({ type: "done", id, output, progress: job.progress });
  } catch (error) {
    const { reason, message } = PullError.from(error);
    send({ type: "failed", id, reason, message, progress: job.progress });
  } finally {
    running.delete(id);
  }
}

parentPort?.on("message", (message: ToWorker) => {
  if (message.type === "start") void run(message.id, message.kind, message.input);
  else running.get(message.id)?.receive(message);
});
