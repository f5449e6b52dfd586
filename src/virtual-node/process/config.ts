import { isIP } from "node:net";
import { resolve } from "node:path";
import * as z from "zod";
import { evictionTable } from "./eviction/settings.ts";
import { nodeTable } from "../config-file.ts";
import { parseQuantity } from "../../kube/quantity.ts";

const path = z.string().min(1);

const folder = path.transform((text) => resolve(text));

const logSize = z.string().transform((text, context) => {
  const bytes = parseQuantity(text) ?? 0;
  // One line of the log holds up to 8 KiB of output.
  if (bytes < 16 << 10 || bytes > 2 ** 30) context.addIssue('expected a size from "16Ki" to "1Gi"');
  return Math.floor(bytes);
});

/** The process provider's TOML file. */
export const processConfig = z
  .strictObject({
    work_dir: path.optional(),
    max_timeout: z.int().min(1).max(604_800).default(1800),
    isolation: z.enum(["sandbox", "host"]).default("sandbox"),
    runtime: path.optional(),
    conmon: path.default("conmon"),
    cluster_dns: z.array(z.string().refine(isIP, "expected an IP address")).default([]),
    cluster_domain: z.hostname().default("cluster.local"),
    logs: z
      .strictObject({ max_size: logSize.prefault("10Mi"), max_files: z.int().min(2).max(100).default(5) })
      .prefault({}),
    cni: z
      .strictObject({ conf_dir: folder, bin_dirs: z.array(folder).min(1).default(["/opt/cni/bin", "/usr/lib/cni"]) })
      .optional(),
    eviction: evictionTable,
    node: nodeTable,
  })
  .refine(({ cni, isolation }) => !cni || isolation === "sandbox", {
    path: ["cni"],
    error: 'only isolation = "sandbox" gives a pod a network of its own',
  });
export type ProcessConfig = z.output<typeof processConfig>;
