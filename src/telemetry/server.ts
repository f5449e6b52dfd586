import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { messageOf } from "./logger.ts";
import type { Metrics } from "./metrics.ts";

export interface ListenAddress {
  /** Unset: every interface. */
  host?: string;
  port: number;
}

/** What `/readyz` answers. A process is ready once it has checks, and all of them pass. */
export class Readiness {
  readonly #checks = new Map<string, () => boolean>();

  /** Adds a check, or replaces the one of that name. */
  set(name: string, passes: () => boolean): void {
    this.#checks.set(name, passes);
  }

  failing(): string[] {
    if (this.#checks.size === 0) return ["start-up"];
    return [...this.#checks].filter(([, passes]) => !passes()).map(([name]) => name);
  }
}

export interface TelemetryServer {
  port: number;
  close(): void;
}

/** Serves `/metrics`, `/readyz`, and `/healthz`, which shows only that the main thread runs. */
export async function serveTelemetry(
  address: ListenAddress,
  metrics: Metrics,
  readiness: Readiness,
): Promise<TelemetryServer> {
  async function answer(path: string | undefined): Promise<{ status: number; text: string; type?: string }> {
    if (path === "/metrics") return { status: 200, text: await metrics.render(), type: metrics.contentType };
    if (path !== "/healthz" && path !== "/readyz") return { status: 404, text: "try /metrics, /healthz or /readyz\n" };
    const failing = path === "/readyz" ? readiness.failing() : [];
    if (failing.length > 0) return { status: 503, text: `waiting for: ${failing.join(", ")}\n` };
    return { status: 200, text: "ok\n" };
  }

  const server = createServer((request, response) => {
    answer(request.url?.split("?")[0]).then(
      ({ status, text, type = "text/plain" }) => response.writeHead(status, { "content-type": type }).end(text),
      (error: unknown) => response.writeHead(500).end(messageOf(error)),
    );
  });
  await once(server.listen(address), "listening");
  return {
    port: (server.address() as AddressInfo).port,
    close: () => server.close().closeAllConnections(),
  };
}
