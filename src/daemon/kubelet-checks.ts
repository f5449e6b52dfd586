// Whether the node's kubelet checks a pod's credentials for an image that is already there.
import { join } from "node:path";
import { nodes } from "../kube/builtin.ts";
import type { KubeClient } from "../kube/client.ts";
import { exists } from "../linux/missing.ts";
import { digestOf } from "../oci/digest.ts";
import { PullError } from "../oci/pull-error.ts";
import { messageOf } from "../telemetry/logger.ts";
import type { Clock } from "../time/clock.ts";

export interface KubeletChecksOptions {
  readonly kubeletRootDir: string;
  readonly nodeName: string;
  readonly client: KubeClient;
  readonly clock: Clock;
}

const versionLifeMs = 10 * 60_000;

/** The feature gate KubeletEnsureSecretPulledImages is on by default from 1.35. */
function checksByDefault(kubeletVersion: string): boolean {
  const [major = 0, minor = 0] = (/^v?(\d+)\.(\d+)/.exec(kubeletVersion) ?? []).slice(1).map(Number);
  return major > 1 || (major === 1 && minor >= 35);
}

export class KubeletChecks {
  readonly #options: KubeletChecksOptions;
  /** A kubelet that checks makes this folder when it starts, and keeps a file there for each image that it pulled. */
  readonly #records: string;
  #version: { checks: boolean; until: number } | undefined;

  constructor(options: KubeletChecksOptions) {
    this.#options = options;
    this.#records = join(options.kubeletRootDir, "image_manager", "pulled");
  }

  /** The version counts too, so that a wrong or unreadable folder opens no image. */
  async areOn(signal: AbortSignal): Promise<boolean> {
    if (await exists(this.#records).catch(() => false)) return true;
    const { client, nodeName, clock } = this.#options;
    if (!this.#version || clock.monotonic() > this.#version.until) {
      const node = await client.find(nodes, nodeName, { signal }).catch((error: unknown) => {
        const message = `cannot read the kubelet's version now: ${messageOf(error)}`;
        throw new PullError("PullFailed", message, { recovery: "waiting" });
      });
      const checks = checksByDefault(node?.status?.nodeInfo?.kubeletVersion ?? "");
      this.#version = { checks, until: clock.monotonic() + versionLifeMs };
    }
    return this.#version.checks;
  }

  /** The kubelet then checks every pod that names this image, whoever else has pulled it. */
  cover(imageId: string): Promise<boolean> {
    return exists(join(this.#records, digestOf(imageId).replace(":", "-"))).catch(() => false);
  }
}
