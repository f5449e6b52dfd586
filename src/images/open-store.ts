import type { BackendChoice } from "./choose-backend.ts";
import { ContainerdStore } from "./containerd/containerd-store.ts";
import { beyondCri } from "./containerd/beyond-cri.ts";
import { CriStore } from "./cri/cri-store.ts";
import type { Engine } from "./engine.ts";
import { Connection } from "./runtime/connection.ts";
import type { Destination } from "./store.ts";

/** `configFile` is containerd's, where it is not the usual one. */
export function openRuntimeStore(
  { name, socket }: Omit<Extract<BackendChoice, { socket: string }>, "why">,
  engine: Engine,
  configFile: string | undefined,
): Destination {
  const connection = new Connection(socket);
  const cri = new CriStore(connection, beyondCri(connection, configFile), engine);
  return name === "cri" ? cri : new ContainerdStore(connection, cri, engine, configFile);
}
