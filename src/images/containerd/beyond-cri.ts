import type { BeyondCri } from "../cri/beyond-cri.ts";
import { CriClient } from "../cri/client.ts";
import type { Connection } from "../runtime/connection.ts";
import { unless } from "../runtime/grpc-error.ts";
import { ContainerdApi } from "./api/containerd-api.ts";
import { isRawArtifact } from "./artifacts.ts";
import { footprintOf } from "./footprint.ts";
import { ContainerdPins } from "./pins.ts";
import { readContentDir, readSettings } from "./setup.ts";

/** What containerd's own API adds to CRI. The socket may turn out to be another runtime's, so each call asks. */
export function beyondCri(connection: Connection, configFile: string | undefined): BeyondCri {
  const cri = new CriClient(connection);
  const api = new ContainerdApi(connection);
  return {
    pins: new ContainerdPins(connection),
    footprint: (id, signal) => footprintOf(connection, id, signal),
    async arrivals(signal) {
      const byId = await unless("Unimplemented", api.images.list(['name~="^sha256:"'], signal));
      return new Map(byId?.map(({ name, createdAt }) => [name, createdAt.getTime()]));
    },
    contentDir: (signal) => readContentDir(cri, signal),
    async routes(signal) {
      const { runtimeName, runtimeVersion } = await cri.version(signal);
      if (runtimeName !== "containerd") return {};
      const settings = await readSettings(cri, runtimeVersion, configFile, signal);
      return "why" in settings ? settings : settings.registry;
    },
    async downloadState(signal) {
      const ingests = await unless("Unimplemented", api.content.listStatuses([], signal));
      return (ingests ?? [])
        .flatMap(({ ref, offset }) => (offset > 0 ? `${ref} ${offset}` : []))
        .sort()
        .join();
    },
    isRawArtifact: (name, signal) => isRawArtifact(api, name, signal),
    async removeNames(names, signal) {
      if ((await cri.version(signal)).runtimeName !== "containerd") return false;
      for (const name of names) await api.images.delete(name, signal);
      return true;
    },
  };
}
