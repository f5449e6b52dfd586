// The state machine of one job on one node. The controller and the daemon both move a NodeTask with it.

export const taskTypes = ["prepull", "upgrade"] as const;
export const taskStates = [
  "Init",
  "Checking",
  "Pulling",
  "BackingUp",
  "Upgrading",
  "RollingBack",
  "Successful",
  "Failed",
] as const;
export const taskEvents = ["Init", "Check", "Pull", "Backup", "Upgrade", "Rollback", "TimeOut"] as const;
export const taskActions = ["Success", "Failure"] as const;

export type TaskType = (typeof taskTypes)[number];
export type TaskState = (typeof taskStates)[number];
export type TaskEvent = (typeof taskEvents)[number];
export type TaskAction = (typeof taskActions)[number];

type Transitions = Partial<Record<`${TaskState}/${TaskEvent}/${TaskAction}`, TaskState>>;

const common: Transitions = {
  "Init/Init/Success": "Checking",
  "Init/Init/Failure": "Failed",
  "Init/TimeOut/Failure": "Failed",
  "Checking/Check/Failure": "Failed",
  "Checking/TimeOut/Failure": "Failed",
};

const transitions: Record<TaskType, Transitions> = {
  prepull: {
    ...common,
    "Checking/Check/Success": "Pulling",
    "Pulling/Pull/Success": "Successful",
    "Pulling/Pull/Failure": "Failed",
    "Pulling/TimeOut/Failure": "Failed",
  },
  upgrade: {
    ...common,
    // The node runs the wanted version already.
    "Init/Upgrade/Success": "Successful",
    "Checking/Check/Success": "BackingUp",
    "BackingUp/Backup/Success": "Upgrading",
    "BackingUp/Backup/Failure": "Failed",
    "BackingUp/TimeOut/Failure": "Failed",
    "Upgrading/Upgrade/Success": "Successful",
    "Upgrading/Upgrade/Failure": "RollingBack",
    "Upgrading/TimeOut/Failure": "RollingBack",
    "RollingBack/Rollback/Success": "Failed",
    "RollingBack/Rollback/Failure": "Failed",
    "RollingBack/TimeOut/Failure": "Failed",
  },
};

/** Throws for an event that cannot happen in `state`. */
export function nextTaskState(type: TaskType, state: TaskState, event: TaskEvent, action: TaskAction): TaskState {
  const next = transitions[type][`${state}/${event}/${action}`];
  if (!next) throw new Error(`a ${type} task in the state ${state} cannot take ${event}/${action}`);
  return next;
}

export function isFinished(state: TaskState | undefined): boolean {
  return state === "Successful" || state === "Failed";
}
