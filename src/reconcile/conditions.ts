import { timestamp } from "../time/clock.ts";

export interface Condition {
  type: string;
  status: "True" | "False" | "Unknown";
  reason: string;
  message: string;
  lastTransitionTime: string;
  observedGeneration?: number;
}

/** Where an object stands: it is what was asked for, it is on its way, or it cannot get there without help. */
export interface Outcome {
  state: "Ready" | "Reconciling" | "Stalled";
  reason: string;
  message: string;
}

export function findCondition<C extends { type: string }>(
  conditions: readonly C[] | undefined,
  type: string,
): C | undefined {
  return conditions?.find((condition) => condition.type === type);
}

/** Adds or replaces a condition. Its transition time moves only when its status does. */
export function setCondition(
  conditions: readonly Condition[] | undefined,
  next: Omit<Condition, "lastTransitionTime">,
  now: number,
): Condition[] {
  const all = conditions ?? [];
  const previous = findCondition(all, next.type);
  const condition = {
    ...next,
    lastTransitionTime: previous?.status === next.status ? previous.lastTransitionTime : timestamp(now),
  };
  return previous ? all.map((other) => (other === previous ? condition : other)) : [...all, condition];
}

/**
 * Sets `Ready`, `Reconciling` and `Stalled` as kstatus reads them: exactly one is true. Other conditions stay.
 * The same outcome gives an equal list, so a caller can compare before it writes.
 */
export function setOutcome(
  conditions: readonly Condition[] | undefined,
  { state, reason, message }: Outcome,
  observedGeneration: number | undefined,
  now: number,
): Condition[] {
  let result = [...(conditions ?? [])];
  for (const type of ["Ready", "Reconciling", "Stalled"]) {
    const holds = type === state;
    result = setCondition(
      result,
      {
        type,
        status: holds ? "True" : "False",
        reason,
        message: holds || type === "Ready" ? message : "",
        ...(observedGeneration === undefined ? {} : { observedGeneration }),
      },
      now,
    );
  }
  return result;
}
