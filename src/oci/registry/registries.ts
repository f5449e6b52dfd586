// The registry client: what all pulls of a process share.
import type { Logger } from "../../telemetry/logger.ts";
import type { FoundCredentials } from "../credentials/logins.ts";
import type { Reference } from "../reference.ts";
import { BandwidthCap } from "./bandwidth-cap.ts";
import { ConnectionSlots } from "./connection-slots.ts";
import type { DownloadOptions } from "./download.ts";
import { originEndpoint, type Endpoint } from "./endpoint.ts";
import type { FailoverOptions } from "./failover.ts";
import { unusableSetUp } from "./failures.ts";
import { RateGate } from "./rate-gate.ts";
import { RemoteRepository } from "./remote-repository.ts";
import type { Credential, Repository } from "./repository.ts";
import { endpointsFor, withFlags, type RouteOptions } from "./routes.ts";
import { defaultSilenceMs, type RuntimeRegistryConfig } from "./runtime-config.ts";
import { Session, type HostState, type SessionLogins } from "./session.ts";
import { Transport, type TransportOptions } from "./transport.ts";

export interface RegistrySettings
  extends
    TransportOptions,
    RouteOptions,
    Omit<FailoverOptions, "logger" | "canHandOver">,
    Pick<DownloadOptions, "rangeBytes"> {
  /** The most for layers, to each host. */
  readonly connections: number;
  /** For all layers together. 0 is no limit. */
  readonly bytesPerSecond: number;
  /** The first wait after a 429 that has no Retry-After. */
  readonly rateLimitMs: number;
  /** The node's own credentials, which are tried after those that a pull brings. */
  readonly nodeCredentials: (reference: Reference, signal: AbortSignal) => Promise<FoundCredentials>;
}

export interface Registries extends Pick<RegistrySettings, "nodeCredentials"> {
  /**
   * `credentials` are tried in order. `routes` are the mirrors, TLS settings and logins of the runtime's own config,
   * and are left out where there is no runtime. `canHandOver` says whether that runtime could pull this image in our place.
   */
  repository(
    reference: Reference,
    credentials: readonly Credential[],
    routes?: RuntimeRegistryConfig,
    canHandOver?: () => boolean,
  ): Repository;
  /** The cap on all of this process's downloads. */
  readonly bandwidth: BandwidthCap | undefined;
  close(): Promise<void>;
}

export const defaultRegistrySettings: RegistrySettings = {
  userAgent: "nodeimage",
  environment: {},
  insecureHosts: [],
  skipVerifyHosts: [],
  caFiles: [],
  hostsDirs: [],
  connections: 32,
  rangeBytes: 2 << 20,
  bytesPerSecond: 0,
  stallMs: 30_000,
  silenceMs: defaultSilenceMs,
  retries: 4,
  backoffMs: 250,
  rateLimitMs: 5000,
  mirrorWaitMs: 0,
  nodeCredentials: () => Promise.resolve({ credentials: [], problems: [] }),
};

export function createRegistries(logger: Logger, overrides: Partial<RegistrySettings> = {}): Registries {
  const settings = { ...defaultRegistrySettings, ...overrides };
  const transport = new Transport(settings);
  const bandwidth = settings.bytesPerSecond > 0 ? new BandwidthCap(settings.bytesPerSecond) : undefined;
  const hosts = new Map<string, HostState>();
  const reported = new Set<string>();

  function session(endpoint: Endpoint, reference: Reference, logins: SessionLogins): Session {
    const host = hosts.get(endpoint.host) ?? {
      gate: new RateGate(endpoint.host, settings.rateLimitMs),
      slots: new ConnectionSlots(settings.connections),
    };
    hosts.set(endpoint.host, host);
    return new Session(transport, endpoint, host, reference, logins);
  }

  /** One of them may change the route. If no runtime can take over, we go on without it, as stock containerd does. */
  function reportUnknownSettings(endpoints: readonly Endpoint[], leaveToRuntime: boolean): void {
    const unknown = [...new Set(endpoints.flatMap(({ unknownSettings = [] }) => unknownSettings))];
    if (leaveToRuntime && unknown.length > 0) throw unusableSetUp(`nodeimage does not know ${unknown.join(", or ")}`);
    for (const setting of unknown.filter((each) => !reported.has(each))) {
      logger.warn({ setting }, "ignoring a registry setting that nodeimage does not know");
      reported.add(setting);
    }
  }

  return {
    repository(reference, credentials, routes, canHandOver = () => true) {
      const hasRuntime = routes !== undefined;
      const loginsFor = ({ credential }: Endpoint): SessionLogins => ({
        credentials,
        async more(signal) {
          const found = await settings.nodeCredentials(reference, signal);
          return credential ? { ...found, credentials: [...found.credentials, credential] } : found;
        },
      });
      const route = {
        async sessions() {
          const endpoints = await endpointsFor(reference.host, routes ?? {}, settings);
          // The runtime does not read the folders of --hosts-dir, so it is no better placed than we are.
          reportUnknownSettings(endpoints, hasRuntime && settings.hostsDirs.length === 0);
          return endpoints.map((endpoint) => session(endpoint, reference, loginsFor(endpoint)));
        },
        foreignSession(url: URL) {
          const endpoint: Endpoint = {
            ...originEndpoint(url.host),
            schemes: [url.protocol === "http:" ? "http" : "https"],
          };
          return session(withFlags(endpoint, settings), { ...reference, host: url.host }, { credentials: [] });
        },
      };
      return new RemoteRepository(reference, route, {
        ...settings,
        bandwidth,
        logger,
        canHandOver: () => hasRuntime && canHandOver(),
      });
    },
    nodeCredentials: settings.nodeCredentials,
    bandwidth,
    close: () => transport.close(),
  };
}
