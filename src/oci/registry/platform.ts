// Chooses among platforms as containerd's `platforms.Only` does.
import { endianness } from "node:os";
import type { Platform } from "./repository.ts";

const architectureNames: Readonly<Record<string, string>> = {
  x86_64: "amd64",
  "x86-64": "amd64",
  i386: "386",
  aarch64: "arm64",
  armhf: "arm",
  armel: "arm",
};
/** These names stand for a variant too, whichever is stated. */
const impliedVariants: Readonly<Record<string, string>> = { i386: "", armhf: "v7", armel: "v6" };

const nodeNames: Readonly<Record<string, string>> = {
  x64: "amd64",
  ia32: "386",
  ppc64: endianness() === "LE" ? "ppc64le" : "ppc64",
};

export const hostPlatform: Platform = normalize({ os: "linux", architecture: nodeNames[process.arch] ?? process.arch });

/** Reads `os/arch[/variant]`. */
export function parsePlatform(text: string): Platform {
  const [, os, architecture, variant] = /^([\w-]+)\/([\w-]+)(?:\/([\w.-]+))?$/.exec(text) ?? [];
  if (!os || !architecture) {
    throw new Error(`${JSON.stringify(text)} is not a platform: write os/arch[/variant], such as linux/arm64`);
  }
  return normalize({ os, architecture, variant });
}

export function formatPlatform(platform: Platform): string {
  const { os, architecture, variant } = normalize(platform);
  return [os, architecture, variant].filter(Boolean).join("/");
}

/** 0 for the platform itself, more for each older one that it can also run, and undefined for any other. */
export function platformDistance(wanted: Platform, offered: Platform): number | undefined {
  const distance = runnable(normalize(wanted)).map(formatPlatform).indexOf(formatPlatform(offered));
  return distance < 0 ? undefined : distance;
}

function runnable(platform: Platform): Platform[] {
  const { os, architecture, variant } = platform;
  const level = Number.parseInt(variant?.slice(1) ?? "");
  const levels = (name: string, newest: number, oldest: number) =>
    Array.from({ length: newest - oldest + 1 }, (_, step) => ({
      os,
      architecture: name,
      variant: `v${newest - step}`,
    }));
  if (architecture === "amd64") return [...levels("amd64", level || 1, 1), { os, architecture: "386" }];
  if (architecture === "arm64") return [platform, { os, architecture }, ...levels("arm", 8, 5)];
  return architecture === "arm" ? [platform, ...levels("arm", level, 5)] : [platform];
}

function normalize(platform: Platform): Platform {
  const os = platform.os.toLowerCase() || "linux";
  const name = platform.architecture.toLowerCase();
  const architecture = architectureNames[name] ?? name;
  const stated = impliedVariants[name] ?? platform.variant?.toLowerCase() ?? "";
  // Only Arm's variants may leave out the "v".
  const variant =
    (architecture.startsWith("arm") ? stated.replace(/^(?=\d)/, "v") : stated) || (architecture === "arm" ? "v7" : "");
  const implied = ["amd64/v1", "arm64/v8", "arm64/v8.0"].includes(`${architecture}/${variant}`);
  return variant && !implied ? { os, architecture, variant } : { os, architecture };
}
