import { CriClient } from "../cri/client.ts";
import type { BeyondCri } from "../cri/cri-store.ts";
import type { Connection } from "../runtime/connection.ts";
import { ContainerdApi } from "./api/containerd-api.ts";
import { ContainerdPins } from "./pins.ts";
import { readSettings } from "./setup.ts";

/** What containerd's own API adds to CRI. The socket may turn out to be another runtime's, so each call asks. */
export function beyondCri(connection: Connection, configFile: string | undefined): BeyondCri {
  const cri = new CriClient(connection);
  return {
    pins: new ContainerdPins(connection),
    async routes(signal) {
      const { runtimeName, runtimeVersion } = await cri.version(signal);
      if (runtimeName !== "containerd") return {};
      const settings = await readSettings(cri, runtimeVersion, configFile, signal);
      return "why" in settings ? settings : settings.registry;
    },
    async removeNames(names, signal) {
      if ((await cri.version(signal)).runtimeName !== "containerd") return false;
      for (const name of names) await new ContainerdApi(connection).images.delete(name, signal);
      return true;
    },
  };
}
