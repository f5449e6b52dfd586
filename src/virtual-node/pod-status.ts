// Turns a provider's report into a pod's whole status, as the kubelet would write it.
import { findCondition } from "../reconcile/conditions.ts";
import { timestamp } from "../time/clock.ts";
import { isFinished, type BoundPod, type ContainerStatus, type PodReport, type PodStatus } from "./provider.ts";

type Container = BoundPod["spec"]["containers"][number];
type Condition = NonNullable<PodReport["conditions"]>[number];

/** The same report gives an equal status, so a caller can compare before it writes. */
export function podStatusOf(pod: BoundPod, report: PodReport, hostIP: string, now: number): PodStatus {
  const { spec, status: before = {} } = pod;
  const { phase, reason, message } = isFinished(before.phase) ? before : report;
  const podIPs = report.podIPs?.length ? report.podIPs.map((ip) => ({ ip })) : before.podIPs;

  const starting = spec.initContainers?.length ? "PodInitializing" : "ContainerCreating";
  const statusesOf = (containers: Container[] = [], field: `${string}ontainerStatuses` & keyof PodReport) =>
    containers.flatMap(({ name, image }): ContainerStatus[] => {
      const reported = report[field]?.find((status) => status.name === name);
      if (!isFinished(phase)) return [reported ?? waitingStatus({ name, image }, starting)];
      const last = reported ?? before[field]?.find((status) => status.name === name);
      return last ? [ended(last)] : [];
    });

  const status: PodStatus = {
    ...before,
    observedGeneration: pod.metadata.generation,
    phase,
    reason,
    message,
    hostIP,
    hostIPs: [{ ip: hostIP }],
    podIP: podIPs?.[0]?.ip,
    podIPs,
    startTime: before.startTime ?? timestamp(now),
    initContainerStatuses: statusesOf(spec.initContainers, "initContainerStatuses"),
    containerStatuses: statusesOf(spec.containers, "containerStatuses"),
    ephemeralContainerStatuses: statusesOf(spec.ephemeralContainers, "ephemeralContainerStatuses"),
  };
  const conditions = new Map((before.conditions ?? []).map((condition) => [condition.type, condition]));
  for (const next of [...derivedConditions(spec, status), ...(report.conditions ?? [])]) {
    const previous = findCondition(before.conditions, next.type);
    const lastTransitionTime = previous?.status === next.status ? previous.lastTransitionTime : timestamp(now);
    conditions.set(next.type, { ...next, lastTransitionTime });
  }
  return { ...status, conditions: [...conditions.values()] };
}

/** For a container that has never run. */
export function waitingStatus(
  { name, image = "" }: { name: string; image?: string },
  reason: string,
  message?: string,
): ContainerStatus {
  const state = { waiting: { reason, ...(message !== undefined && { message }) } };
  return { name, image, imageID: "", ready: false, started: false, restartCount: 0, state };
}

/** Nothing runs in a finished pod, so a container whose end nobody saw gets the kubelet's words for that. */
function ended(status: ContainerStatus): ContainerStatus {
  if (!status.state?.running) return status;
  const terminated = {
    exitCode: 137,
    reason: "ContainerStatusUnknown",
    message: "The container could not be located when the pod was terminated",
    startedAt: status.state.running.startedAt,
  };
  return { ...status, ready: false, started: false, state: { terminated } };
}

function derivedConditions(spec: BoundPod["spec"], status: PodStatus): Condition[] {
  const { phase, initContainerStatuses = [], containerStatuses = [] } = status;
  const all = [...initContainerStatuses, ...containerStatuses];
  const statusOf = ({ name }: Container) => all.find((container) => container.name === name);
  const isSidecar = (container: Container) => container.restartPolicy === "Always";
  const initContainers = spec.initContainers ?? [];
  const hasRun = ({ state, lastState }: ContainerStatus) =>
    state?.running ?? state?.terminated ?? lastState?.terminated;

  const incomplete = containerStatuses.some(hasRun)
    ? []
    : initContainers.filter((container) =>
        isSidecar(container) ? !statusOf(container)?.started : statusOf(container)?.state?.terminated?.exitCode !== 0,
      );
  const unready = [...initContainers.filter(isSidecar), ...spec.containers].filter((each) => !statusOf(each)?.ready);
  const closedGates = (spec.readinessGates ?? []).filter(
    ({ conditionType }) => findCondition(status.conditions, conditionType)?.status !== "True",
  );

  const problem = (reason: string, what: string, names: string[]) =>
    names.length > 0 ? { status: "False", reason, message: `${what}: [${names.join(" ")}]` } : undefined;
  const names = (containers: Container[]) => containers.map(({ name }) => name);
  const holds = { status: "True" };
  const containersProblem = isFinished(phase)
    ? { status: "False", reason: phase === "Succeeded" ? "PodCompleted" : "PodFailed" }
    : problem("ContainersNotReady", "containers with unready status", names(unready));
  const gatesProblem = problem(
    "ReadinessGatesNotReady",
    "readiness gates that are not true",
    closedGates.map(({ conditionType }) => conditionType),
  );
  const initialized =
    phase === "Succeeded"
      ? { ...holds, reason: "PodCompleted" }
      : (problem("ContainersNotInitialized", "containers with incomplete status", names(incomplete)) ?? holds);
  return [
    { type: "PodReadyToStartContainers", status: !isFinished(phase) && status.podIP ? "True" : "False" },
    { type: "Initialized", ...initialized },
    { type: "Ready", ...(containersProblem ?? gatesProblem ?? holds) },
    { type: "ContainersReady", ...(containersProblem ?? holds) },
    { type: "PodScheduled", ...holds },
  ];
}
