import type { BackendName } from "./store.ts";
import type { Discovery } from "./runtime/discovery.ts";

export type BackendChoice = { readonly why: string } & (
  | { readonly name: "native" }
  | { readonly name: "containerd" | "cri"; readonly socket: string }
);

/**
 * A runtime that is down, or one that the user named, is still chosen: its entries then say `RuntimeUnavailable`
 * until it is back. Falling back to the native store would report images that no pod can use.
 */
export function chooseBackend(
  wanted: Exclude<BackendName, "native"> | "auto",
  { runtime, passedOver }: Discovery,
  endpointWasGiven: boolean,
): BackendChoice {
  const named = (guess: "containerd" | "cri") => (wanted === "auto" ? guess : wanted);
  if (runtime) {
    const why = `${runtime.socket} serves ${runtime.runtimeName} ${runtime.runtimeVersion}`;
    return { name: named(runtime.runtimeName === "containerd" ? "containerd" : "cri"), socket: runtime.socket, why };
  }
  const mustHaveRuntime = wanted !== "auto" || endpointWasGiven;
  const likeliest = passedOver.find(({ exists }) => exists) ?? (mustHaveRuntime ? passedOver.at(-1) : undefined);
  if (!likeliest) {
    const sockets = passedOver.map(({ socket }) => socket).join(", ");
    return { name: "native", why: `there is no runtime at ${sockets}; a kubelet cannot use the native store` };
  }
  const { socket, why } = likeliest;
  return { name: named(/crio|cri-dockerd/.test(socket) ? "cri" : "containerd"), socket, why };
}
