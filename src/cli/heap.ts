import { setFlagsFromString } from "node:v8";

/** Lists, rollouts and status writes turn many objects into garbage, and by default V8 lets that outgrow the caches. */
export function keepHeapSmall(): void {
  setFlagsFromString("--semi-space-growth-factor=1");
  setFlagsFromString("--heap-growing-percent=50");
}
