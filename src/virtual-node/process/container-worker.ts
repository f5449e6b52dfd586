// One container of a pod, through all its runs. Its pod decides when it starts and stops.
import type { PodContext } from "./context.ts";
import { bootId } from "./linux/processes.ts";
import { LiveRun, startError } from "./live-run.ts";
import { crashesAfter, type ContainerFacts } from "./next-steps.ts";
import { Preparation } from "./preparation.ts";
import { removeRun, retireRun } from "./runtime/clean-up.ts";
import { startSupervisor } from "./runtime/supervisor.ts";
import type { Member } from "./spec.ts";
import type { ContainerRecord, Exit, Failure, Run } from "./state.ts";

export class ContainerWorker {
  readonly record: ContainerRecord;
  live: LiveRun | undefined;
  /** Why an ephemeral container will never run. */
  refusal: Failure | undefined;
  readonly #context: PodContext;
  #preparation: { readonly chain: Preparation; readonly cancel: AbortController } | undefined;

  /** Adopts the run that the record has as unfinished, if any. */
  constructor(context: PodContext, member: Member, record: ContainerRecord) {
    this.record = record;
    this.#context = context;
    const { run } = record;
    if (!run || run.exit) return;
    const live = (this.live = new LiveRun(context, member, record, run));
    context.background(async (signal) => this.#finish(member, run, await live.follow(signal)));
  }

  get facts(): ContainerFacts {
    const chain = this.#preparation?.chain;
    const { started, ready } = this.live ?? {};
    return {
      ...this.record,
      preparing: chain?.container.image,
      waiting: chain?.waiting,
      started,
      ready,
      refusal: this.refusal,
    };
  }

  retry(): void {
    this.#preparation?.chain.retry();
  }

  start(member: Member): void {
    const cancel = new AbortController();
    this.#context.background(async (signal) => {
      const chain = new Preparation(
        this.#context,
        member.container,
        this.record,
        AbortSignal.any([signal, cancel.signal]),
      );
      this.#preparation = { chain, cancel };
      try {
        await this.#runOnce(member, chain, signal);
      } catch (error) {
        if (this.#preparation?.chain !== chain) throw error;
        await removeRun(chain.paths).finally(() => {
          this.#preparation = undefined;
          this.#context.changed();
        });
      }
    });
  }

  stop(killAt: number, why: string): void {
    this.#preparation?.cancel.abort();
    this.live?.stop(killAt, why);
  }

  /** Stops it so that it starts again with the pod's new image. */
  replace(killAt: number, why: string): void {
    if (this.live && this.record.run) this.record.run.replaced = true;
    this.stop(killAt, why);
  }

  async #runOnce(member: Member, chain: Preparation, signal: AbortSignal): Promise<void> {
    const { record } = this;
    const { machine, paths } = this.#context;
    const { runtime, imageId, stopSignal } = await chain.run();
    const { run: last, previous: oldest } = record;
    const { image = "" } = member.container;
    const number = last ? last.number + 1 : 0;
    const crashes = last?.image === image ? crashesAfter(last) : 0;
    const run: Run = {
      number,
      id: chain.paths.id,
      bootId: bootId(),
      image,
      imageId,
      stopSignal,
      crashes,
      startedAt: 0,
    };

    // The run is on disk before its process exists, so that no crash can leave a process that nobody knows.
    await chain.persist(async () => {
      run.startedAt = machine.clock.now();
      Object.assign(record, { step: "Configured", run, previous: last });
      await this.#context.save().catch((error: unknown) => {
        Object.assign(record, { step: "Unpacked", run: last, previous: oldest });
        throw error;
      });
    });
    const live = (this.live = new LiveRun(this.#context, member, record, run));
    const wasCancelled = this.#preparation?.cancel.signal.aborted;
    this.#preparation = undefined;
    // Too late for the preparation, so the pod must tell the run.
    if (wasCancelled) this.#context.changed();
    if (oldest) this.#context.background(() => removeRun(paths.run(oldest.id)));

    const options = { conmon: machine.conmon, logBytes: machine.config.logs.max_size };
    const exit = await startSupervisor(options, chain.paths, runtime, member.container).then(
      () => live.follow(signal),
      (error: unknown) => startError(error, machine.clock.now()),
    );
    await this.#finish(member, run, exit);
  }

  async #finish({ container: { name } }: Member, run: Run, exit: Exit): Promise<void> {
    const { event, changed, paths } = this.#context;
    run.exit = exit;
    this.record.step = "Finished";
    this.live = undefined;
    const details = exit.reason === "StartError" ? `: ${exit.message}` : "";
    const message = `Container ${name} ended with exit code ${exit.code} (${exit.reason})${details}`;
    event(exit.code === 0 ? "Normal" : "Warning", "Finished", message);
    const saved = this.#context.save();
    changed();
    await saved.finally(() => retireRun(paths.run(run.id)));
  }
}
