// Makes this node a peer: it serves its layers, publishes where, and lets its pulls fetch from other nodes.
import { X509Certificate } from "node:crypto";
import { readFile } from "node:fs/promises";
import { isIPv6 } from "node:net";
import { nodeImageKind, precedes, type PeerStatus } from "../api/v1alpha1/index.ts";
import { wantedPulls } from "../entries/wanted.ts";
import type { Sharing } from "../images/layer-source.ts";
import type { BlobStore, Destination } from "../images/store.ts";
import { nodes } from "../kube/builtin.ts";
import type { KubeClient } from "../kube/client.ts";
import type { Digest } from "../oci/digest.ts";
import { diskRoom } from "../oci/disk-limit.ts";
import { PullError } from "../oci/pull-error.ts";
import { parseReference, repositoryName, repositoryOf } from "../oci/reference.ts";
import { hostPlatform } from "../oci/registry/platform.ts";
import { resolveImage } from "../oci/registry/resolve.ts";
import { Connector } from "../peers/connector.ts";
import { Directory, type PeerRecord } from "../peers/directory.ts";
import { Offers, type StoredOffer } from "../peers/offers.ts";
import { fingerprintOf } from "../peers/protocol.ts";
import { Relay } from "../peers/relay.ts";
import { servePeers, type ServerOptions } from "../peers/server.ts";
import { messageOf } from "../telemetry/logger.ts";
import { loadIdentity } from "./peer-identity.ts";
import { ProblemLog } from "./problem-log.ts";
import type { PullSet } from "./pull-set.ts";
import type { ShellHooks, ShellOptions } from "./shell.ts";

export type PeerSettings = Pick<ServerOptions, "address" | "maxConnections" | "bytesPerSecond">;

export interface PeeringOptions extends ShellOptions, ShellHooks {
  readonly expect: PullSet["expect"];
  readonly settings: PeerSettings;
  readonly dataDir: string;
  readonly store: Destination;
}

export interface Peering extends Disposable {
  /** Undefined while the runtime does the pulling, or the port cannot be opened. */
  status(): PeerStatus | undefined;
  readonly sharing: (sources: readonly string[], onReceived: (bytes: number) => void) => Sharing;
  /** Follows the store's setup, and gives up kept blobs that are too old or in the way. Never rejects. */
  readonly tend: (signal: AbortSignal) => Promise<void>;
}

export async function openPeering(options: PeeringOptions): Promise<Peering> {
  const { nodeName, settings, store, client, log, metrics, clock } = options;
  const identity = await loadIdentity(options.dataDir, nodeName, log);
  const fingerprint = fingerprintOf(new X509Certificate(identity.cert)) ?? "";
  const problems = new ProblemLog(log);
  const directory = new Directory((node, signal) => lookUp(client, node, signal), clock);
  const offers = new Offers({
    expect: async ({ repository, node }) => options.expect(repository, (await directory.find(node))?.repositories),
    findStored: async (repository, image, signal) => blobs && findStored(store, blobs, repository, image, signal),
  });
  const connector = new Connector({
    identity,
    directory,
    clock,
    onCutOff(why) {
      const advice = "Let nodes reach each other on the peer port, or turn peers off";
      options.recordEvent("Warning", "PeersUnreachable", `layers come from the registry instead (${why}). ${advice}`);
    },
  });
  const sent = metrics.counter({
    name: "nodeimage_peer_sent_bytes_total",
    help: "Bytes of layers sent to other nodes.",
  });
  let blobs: BlobStore | undefined;
  let server: Awaited<ReturnType<typeof servePeers>> | undefined;
  let complained = false;

  /** A port that another program has taken must not keep this node from pulling. */
  async function listen(): Promise<void> {
    const mayKeepWaiting = (node: string) => precedes(nodeName, node);
    try {
      server = await servePeers({
        ...settings,
        identity,
        directory,
        offers,
        mayKeepWaiting,
        onSent: (bytes) => sent.inc(bytes),
        log,
      });
    } catch (error) {
      // Logged once, though it is tried again and again.
      if (!complained) log.warn({ err: error }, "cannot listen on --peer-address");
      complained = true;
      options.recordEvent("Warning", "PeerPortUnavailable", `this node pulls without peers: ${messageOf(error)}`);
    }
  }

  async function followStore(signal: AbortSignal): Promise<void> {
    blobs = await store.blobs?.(signal);
    const limit = blobs?.kept && (await store.diskLimit(signal));
    await blobs?.kept?.release(limit && diskRoom(limit).bytes < 0 ? "all" : "expired", signal);
  }

  const { host } = settings.address;
  const status = () =>
    blobs &&
    server && {
      address: `${isIPv6(host) ? `[${host}]` : host}:${server.port}`,
      fingerprint,
      keepsBlobsSeconds: blobs.kept?.seconds,
    };
  return {
    status,
    sharing: (sources, onReceived) => ({
      join(pull) {
        const connect = connector.connect.bind(connector);
        return blobs && server && new Relay(pull, { node: nodeName, sources, connect, offers, blobs, onReceived, log });
      },
      freeDisk: async (signal) => (await blobs?.kept?.release("all", signal)) ?? false,
    }),
    async tend(signal) {
      const before = JSON.stringify(status());
      await problems.attempt("cannot offer the store to peers", followStore(signal), signal);
      if (blobs && !server) await listen();
      if (JSON.stringify(status()) !== before) options.onChange();
    },
    [Symbol.dispose]: () => server?.[Symbol.dispose](),
  };
}

/** A NodeImage can outlive its Node, so both must exist. */
async function lookUp(client: KubeClient, name: string, signal: AbortSignal): Promise<PeerRecord | undefined> {
  const [node, nodeImage] = await Promise.all([
    client.find(nodes, name, { signal }),
    client.find(nodeImageKind, name, { signal }),
  ]);
  const published = nodeImage?.status?.peer;
  if (!node || !published) return undefined;
  const references = wantedPulls(nodeImage.spec).flatMap(({ reference }) =>
    reference instanceof PullError ? [] : [reference],
  );
  return { ...published, repositories: new Set(references.map(repositoryName)) };
}

/** A private image has only the name that it was asked for by, and none for its digest. */
async function isKeptPrivate(store: Destination, repository: string, digest: Digest, signal: AbortSignal) {
  for (const { name } of (await store.privateImages?.list(signal)) ?? []) {
    const image = repositoryOf(name) === repository ? await store.inspect(parseReference(name), signal) : undefined;
    if (image?.digest === digest) return true;
  }
  return false;
}

/** Only an image that has a name in this very repository counts, and of an index only this node's platform. */
async function findStored(
  store: Destination,
  blobs: BlobStore,
  repository: string,
  digest: Digest,
  signal: AbortSignal,
): Promise<StoredOffer | undefined> {
  const name = `${repository}@${digest}`;
  const isListed = (await store.list(signal)).some(({ names }) => names.includes(name));
  if (!isListed && !(await isKeptPrivate(store, repository, digest, signal))) return undefined;
  const platform = { platform: hostPlatform, asContainerd: store.name === "containerd" };
  const read = (document: Digest) => readFile(blobs.path(document));
  const image = await read(digest)
    .then((bytes) => resolveImage(name, { digest, bytes }, platform, (_kind, each) => read(each.digest)))
    .catch(() => undefined);
  return image && { layers: image.layers, blobs };
}
