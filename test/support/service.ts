import { start } from "./process.ts";
import { nodeimage } from "./tools.ts";
import { untilUp } from "./wait.ts";

/**
 * Starts a long-running command of the built CLI, such as `daemon`, and waits until it is ready. `launch` has options
 * for spawn, and may have another `commandLine` for the CLI.
 */
export async function startService(scope, command, kubeconfig, flags = [], launch = {}) {
  const args = [command, "--kubeconfig", kubeconfig, "--metrics-address", "127.0.0.1:0", ...flags];
  const { commandLine: [file, ...first] = [process.execPath, nodeimage], env, ...options } = launch;
  const program = start(scope, file, [...first, ...args], { env: { POD_NAMESPACE: "", ...env }, ...options });
  const get = (path) => fetch(`http://127.0.0.1:${/"metricsPort":(\d+)/.exec(program.stderr)?.[1]}${path}`);
  await untilUp(`the ${command}`, program, async () => (await get("/readyz")).ok);
  return Object.assign(program, {
    get,
    /** The value of one series, named as /metrics prints it. */
    async metric(series) {
      const lines = (await (await get("/metrics")).text()).split("\n");
      return Number(lines.find((line) => line.startsWith(`${series} `))?.slice(series.length));
    },
  });
}
