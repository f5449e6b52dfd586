// What every long-running command shares: its flags, its connection, its telemetry, and a clean stop.
import { Option, type Command } from "commander";
import { connect, type KubeClient } from "../kube/client.ts";
import { EventRecorder } from "../kube/events.ts";
import { keepCertificateRenewed } from "../kube/join/certificate.ts";
import { createLogger, messageOf, type Logger, type LogLevel } from "../telemetry/logger.ts";
import { Metrics } from "../telemetry/metrics.ts";
import { Readiness, serveTelemetry, type ListenAddress } from "../telemetry/server.ts";
import { systemClock, type Clock } from "../time/clock.ts";
import { addClusterFlags, listenAddress, logLevelOption, type ClusterFlags } from "./flags.ts";
import { keepHeapSmall } from "./heap.ts";
import { version } from "./version.ts";

export interface ServiceFlags extends ClusterFlags {
  logLevel: LogLevel;
  metricsAddress: ListenAddress | "off";
}

export interface Service {
  client: KubeClient;
  /** Where Leases live: the pod's namespace, else the kubeconfig's, else `default`. */
  namespace: string;
  events: EventRecorder;
  log: Logger;
  metrics: Metrics;
  /** `/readyz` fails until a check is set here. */
  readiness: Readiness;
  clock: Clock;
  /** Aborts on SIGTERM or SIGINT. */
  signal: AbortSignal;
}

/** Within the 30 s that the kubelet allows by default. */
const stopDeadlineMs = 25_000;
/** A signal to the process group comes twice if the parent also passes it on. */
const sameSignalMs = 2000;

export function addServiceFlags(command: Command): Command {
  return addClusterFlags(command)
    .addOption(logLevelOption())
    .addOption(
      new Option(
        "--metrics-address <address>",
        "where to serve /metrics, /healthz and /readyz, such as :8080; 0 for nowhere",
      )
        .argParser(listenAddress)
        .default("off", "0"),
    );
}

/**
 * Runs `main` until it ends, which it must do when the service's signal aborts. `component`, such as
 * `nodeimage-daemon`, is the user agent, the field manager and the source of Events; `host` is its node.
 */
export async function runService(
  { component, host }: { component: string; host?: string },
  flags: ServiceFlags,
  main: (service: Service) => Promise<void>,
): Promise<void> {
  keepHeapSmall();
  const log = createLogger(flags.logLevel);
  const signal = stopSignal(log);
  const { kubeconfig, context, metricsAddress } = flags;
  const client = await connect({ kubeconfig, context, userAgent: `${component}/${version}` });
  const namespace = process.env.POD_NAMESPACE || client.access.namespace;
  const events = new EventRecorder({ client, component, host, log });
  const metrics = new Metrics();
  metrics.observeProcess();
  const readiness = new Readiness();
  const server =
    metricsAddress === "off"
      ? undefined
      : await serveTelemetry(metricsAddress, metrics, readiness).catch((error: unknown) => {
          throw new Error(`cannot serve on --metrics-address: ${messageOf(error)}`);
        });

  log.info({ component, version, namespace, metricsPort: server?.port }, "starting");
  const ended = new AbortController();
  const renewing = keepCertificateRenewed(client, { log, clock: systemClock }, ended.signal);
  try {
    await main({ client, namespace, events, log, metrics, readiness, clock: systemClock, signal });
  } catch (error) {
    if (!signal.aborted || error !== signal.reason) throw error;
  } finally {
    ended.abort();
    await renewing;
    await events.close(AbortSignal.timeout(2000));
    server?.close();
    await client.close();
  }
  log.info("stopped");
}

/** The first SIGTERM or SIGINT asks for a clean stop. A later one, or a stop that hangs, ends the process. */
function stopSignal(log: Logger): AbortSignal {
  const stop = new AbortController();
  const giveUp = () => {
    log.error("ending without a clean stop");
    process.exit(1);
  };
  let askedAt = 0;
  for (const name of ["SIGTERM", "SIGINT"]) {
    process.on(name, () => {
      if (stop.signal.aborted) {
        if (performance.now() - askedAt > sameSignalMs) giveUp();
        return;
      }
      askedAt = performance.now();
      log.info({ signal: name }, "stopping");
      setTimeout(giveUp, stopDeadlineMs).unref();
      stop.abort();
    });
  }
  return stop.signal;
}
