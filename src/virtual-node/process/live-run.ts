// One run of a container, from when its supervisor exists until it has ended. A new run and an adopted one are alike.
import { messageOf } from "../../telemetry/logger.ts";
import { retry } from "../../time/backoff.ts";
import { RequestError, type Streams } from "../provider.ts";
import { perform, type ActionTarget } from "./actions.ts";
import type { PodContext } from "./context.ts";
import type { RunPaths } from "./layout.ts";
import { bootId, isAlive, sendSignal, type ProcessIdentity } from "./linux/processes.ts";
import { keepLogs } from "./logs.ts";
import { verdicts } from "./probes.ts";
import { containerId, findStatus } from "./report.ts";
import { killRun } from "./runtime/clean-up.ts";
import { readEnding, untilCreated, untilEnded, type Ending, type Processes } from "./runtime/supervisor.ts";
import { runCommand } from "./sessions.ts";
import type { Member, Probe } from "./spec.ts";
import type { ContainerRecord, Exit, Run } from "./state.ts";
import { terminationMessage } from "./termination-message.ts";
import { Wakeup } from "./wakeup.ts";

/** As with the kubelet, a process has this long after its stop signal, however long preStop took. */
const leastGraceMs = 2000;
const killedExitCode = 137;

export class LiveRun {
  readonly paths: RunPaths;
  started = false;
  ready = false;
  readonly #context: PodContext;
  readonly #member: Member;
  readonly #record: ContainerRecord;
  readonly #run: Run;
  readonly #ended = new AbortController();
  /** Aborts when the run is told to stop, which ends its postStart hook and the probes that could restart it. */
  readonly #stopping = new AbortController();
  readonly #killAtChanged: Wakeup;
  readonly #target: ActionTarget;
  #processes: Processes | undefined;
  #killAt = Infinity;

  constructor(context: PodContext, member: Member, record: ContainerRecord, run: Run) {
    const {
      machine: { clock },
      network,
    } = context;
    this.paths = context.paths.run(run.id);
    this.#context = context;
    this.#member = member;
    this.#record = record;
    this.#run = run;
    this.#killAtChanged = new Wakeup(clock);
    this.#target = {
      container: member.container,
      address: network.addresses[0] ?? "",
      clock,
      connect: (...args) => network.connect(...args),
      exec: (...args) => this.exec(...args),
    };
    // An agent that restarts must not take a ready pod out of its Services.
    const status = findStatus(context.pod().status, member.container.name);
    const known = status?.containerID === containerId(run) ? status : undefined;
    this.started = known?.started ?? false;
    this.ready = known?.ready ?? false;
  }

  /** Resolves when no process of the run is left. Rejects only when `signal` aborts, and then the container goes on. */
  async follow(signal: AbortSignal): Promise<Exit> {
    const { isolation, clock, log } = this.#context.machine;
    const onRetry = (err: unknown) => log.warn({ err, container: this.#run.id }, "cannot follow a container");
    const persistently = { backoff: { initialMs: 200, maxMs: 10_000 }, onRetry, clock, signal };
    try {
      const exit = await retry(() => this.#untilExit(signal), persistently);
      await retry(() => killRun(this.paths, isolation), persistently);
      return exit;
    } finally {
      this.#ended.abort();
    }
  }

  /** Runs preStop, sends the stop signal, and kills at `killAt`. A later call can only bring that forward. */
  stop(killAt: number, why: string): void {
    this.#killAt = Math.min(this.#killAt, killAt);
    this.#killAtChanged.notify();
    if (this.#stopping.signal.aborted) return;
    this.#stopping.abort();
    this.#context.event("Normal", "Killing", why);
  }

  async exec(command: string[], streams: Streams, signal: AbortSignal): Promise<number> {
    if (!this.#processes) throw new RequestError(400, `container ${this.#member.container.name} is not running`);
    await using program = await this.#context.machine.isolation.exec(this.paths, command, streams.tty);
    try {
      return await runCommand(program, streams, AbortSignal.any([signal, this.#ended.signal]));
    } catch (error) {
      signal.throwIfAborted();
      if (this.#ended.signal.aborted) return killedExitCode;
      throw new RequestError(400, `cannot run the command: ${messageOf(error)}`);
    }
  }

  /** Undefined until the container exists. */
  get mainProcess(): ProcessIdentity | undefined {
    return this.#processes?.main;
  }

  /** Picks the processes that are the roots of all that runs in the container. */
  roots(): (pid: number) => boolean {
    const { isolation } = this.#context.machine;
    const supervisor = this.#processes?.supervisor;
    const supervisorPid = isAlive(supervisor) ? supervisor.pid : undefined;
    return (pid) => pid === supervisorPid || isolation.contains(this.paths, pid);
  }

  async usage() {
    const usage = this.#processes && (await this.#context.machine.isolation.usage(this.paths, this.#processes));
    return usage && { ...usage, startedAt: this.#run.startedAt };
  }

  async #untilExit(signal: AbortSignal): Promise<Exit> {
    const { isolation, clock } = this.#context.machine;
    if (this.#run.bootId !== bootId()) return this.#exitOf(await readEnding(this.paths), "the machine restarted");
    if (!this.#processes) {
      try {
        const processes = await untilCreated(this.paths, signal);
        if (isAlive(processes.main)) await isolation.start(this.paths);
        this.#processes = processes;
      } catch (error) {
        signal.throwIfAborted();
        // A container that is killed as it starts has an exit code of its own.
        const ending = await readEnding(this.paths);
        return ending ? this.#exitOf(ending, "") : startError(error, clock.now());
      }
      this.#whileAlive((alive) => this.#keepHealthy(alive));
      this.#whileAlive((alive) => this.#stopWhenTold(alive));
    }
    const ending = await untilEnded(this.paths, this.#processes, () => this.#keepLogs(), signal);
    return this.#exitOf(ending, "the container's supervisor was killed");
  }

  /** On a full disk this fails, and the container's end must still be seen. */
  #keepLogs(): void {
    const { config, log } = this.#context.machine;
    try {
      keepLogs(this.paths.logs, config.logs.max_files);
    } catch (err) {
      log.debug({ err, container: this.#run.id }, "cannot keep a full log");
    }
  }

  async #exitOf(ending: Ending | undefined, whyUnknown: string): Promise<Exit> {
    const { isolation, clock } = this.#context.machine;
    if (!ending) return { code: 255, reason: "Unknown", message: whyUnknown, at: clock.now() };
    const { code, at } = ending;
    const reason = code === 0 ? "Completed" : (await isolation.ranOutOfMemory(this.paths)) ? "OOMKilled" : "Error";
    const ended = { container: this.#member.container, paths: this.paths, code };
    const message = await terminationMessage(this.#context, ended, this.#ended.signal).catch(() => undefined);
    return { code, reason, at, message };
  }

  #whileAlive(work: (alive: AbortSignal) => Promise<void>): void {
    this.#context.background(async () => {
      await work(this.#ended.signal).catch((error: unknown) =>
        this.#ended.signal.aborted ? undefined : Promise.reject(error),
      );
    });
  }

  async #keepHealthy(alive: AbortSignal): Promise<void> {
    const { name, startupProbe, readinessProbe, livenessProbe } = this.#member.container;
    const { event, changed } = this.#context;
    const wanted = AbortSignal.any([alive, this.#stopping.signal]);
    if (this.#record.step !== "Running") {
      event("Normal", "Started", `Started container ${name}`);
      if (!(await this.#hook("postStart", wanted))) return this.#fail("its postStart hook");
      if (alive.aborted) return;
      this.#record.step = "Running";
      this.#context.background(() => this.#context.save());
    }
    if (startupProbe && !this.started) {
      changed();
      const passed = (await this.#verdicts("Startup", startupProbe, wanted).next()).value;
      if (passed === false) this.#fail("startup probe", startupProbe);
      if (passed !== true) return;
    }
    this.started = true;
    this.ready ||= !readinessProbe;
    changed();
    if (readinessProbe) this.#whileAlive(() => this.#followReadiness(readinessProbe, alive));
    if (!livenessProbe) return;
    for await (const passed of this.#verdicts("Liveness", livenessProbe, wanted)) {
      if (!passed) return this.#fail("liveness probe", livenessProbe);
    }
  }

  async #followReadiness(probe: Probe, alive: AbortSignal): Promise<void> {
    const { network } = this.#context;
    // A command such as `curl localhost:8080` would be answered by whoever holds the port.
    const exec: ActionTarget["exec"] = async (...args) => {
      const [taken] = this.#context.pod().spec.hostNetwork ? [] : network.checkPorts(this.#member.container);
      if (taken !== undefined) throw new Error(`another process holds the container's port ${taken}`);
      return this.exec(...args);
    };
    for await (const passed of this.#verdicts("Readiness", probe, alive, { ...this.#target, exec })) {
      if (passed === this.ready) continue;
      this.ready = passed;
      this.#context.changed();
    }
  }

  #verdicts(kind: string, probe: Probe, signal: AbortSignal, target = this.#target): AsyncGenerator<boolean, void> {
    const onFailure = (message: string) =>
      this.#context.event("Warning", "Unhealthy", `${kind} probe failed: ${message}`);
    return verdicts(probe, { target, startedAt: this.#run.startedAt, onFailure }, signal);
  }

  #fail(what: string, probe?: Probe): void {
    const { restartPolicy, terminationGracePeriodSeconds = 30 } = this.#context.pod().spec;
    const graceSeconds = probe?.terminationGracePeriodSeconds ?? terminationGracePeriodSeconds;
    if (probe && restartPolicy !== "Never") this.#run.replaced = true;
    const killAt = this.#context.machine.clock.now() + graceSeconds * 1000;
    this.stop(killAt, `Container ${this.#member.container.name} failed ${what}`);
  }

  /** False if it failed. One that is cut short has not. */
  async #hook(kind: "postStart" | "preStop", signal: AbortSignal): Promise<boolean> {
    const hook = this.#member.container.lifecycle?.[kind];
    try {
      if (hook) await perform(hook, this.#target, signal, "lifecycle");
      return true;
    } catch (error) {
      if (signal.aborted) return true;
      const reason = kind === "postStart" ? "FailedPostStartHook" : "FailedPreStopHook";
      this.#context.event(
        "Warning",
        reason,
        `The ${kind} hook of container ${this.#member.container.name} failed: ${messageOf(error)}`,
      );
      return false;
    }
  }

  async #stopWhenTold(alive: AbortSignal): Promise<void> {
    const { clock } = this.#context.machine;
    const waitUntil = async (time: () => number) => {
      while (clock.now() < time()) await this.#killAtChanged.next(time() - clock.now(), alive);
    };
    await waitUntil(() => (this.#stopping.signal.aborted ? 0 : Infinity));

    const hookIsOver = new AbortController();
    if (clock.now() < this.#killAt) {
      void this.#hook("preStop", AbortSignal.any([alive, hookIsOver.signal])).then(() => {
        hookIsOver.abort();
        this.#killAtChanged.notify();
      });
    }
    await waitUntil(() => (hookIsOver.signal.aborted ? 0 : this.#killAt));
    hookIsOver.abort();

    this.#signal(this.#run.stopSignal);
    const soonest = clock.now() + leastGraceMs;
    await waitUntil(() => Math.max(this.#killAt, soonest));
    this.#signal("SIGKILL");
  }

  #signal(signal: NodeJS.Signals | number): void {
    const main = this.#processes?.main;
    if (isAlive(main)) sendSignal(main.pid, signal);
  }
}

export const startError = (error: unknown, at: number): Exit => ({
  code: 128,
  reason: "StartError",
  message: messageOf(error),
  at,
});
