// Flags and value parsers that several commands share.
import { InvalidArgumentError, Option, type Command } from "commander";
import { logLevels, messageOf, type LogLevel } from "../telemetry/logger.ts";
import type { ListenAddress } from "../telemetry/server.ts";

export interface ClusterFlags {
  kubeconfig?: string;
  context?: string;
}

export function addClusterFlags(command: Command): Command {
  return command
    .option("--kubeconfig <file>", "the kubeconfig (default: KUBECONFIG, the pod's service account, ~/.kube/config)")
    .option("--context <name>", "the kubeconfig's context (default: its current one)");
}

export function logLevelOption(fallback: LogLevel = "info"): Option {
  return new Option("--log-level <level>", "the least severe level to log").choices(logLevels).default(fallback);
}

/** `-o`, for a command that prints results. The first format is the default. */
export function outputOption(...formats: [string, ...string[]]): Option {
  return new Option("-o, --output <format>", "how to print results").choices(formats).default(formats[0]);
}

/** A parser for a whole number within bounds. */
export function integer(least: number, most = Number.MAX_SAFE_INTEGER): (text: string) => number {
  return (text) => {
    if (/^-?\d+$/.test(text) && Number(text) >= least && Number(text) <= most) return Number(text);
    const bounds = most === Number.MAX_SAFE_INTEGER ? `of at least ${least}` : `from ${least} to ${most}`;
    throw new InvalidArgumentError(`Expected a whole number ${bounds}.`);
  };
}

/** Makes a parser's error a usage error, which names the flag. */
export function checked<Value>(parse: (text: string) => Value): (text: string) => Value {
  return (text) => {
    try {
      return parse(text);
    } catch (error) {
      throw new InvalidArgumentError(`${messageOf(error)}.`);
    }
  };
}

/** A parser for a flag or an argument that may be given several times. */
export function repeated<Value>(parse: (text: string) => Value): (text: string, earlier?: Value[]) => Value[] {
  return (text, earlier = []) => [...earlier, parse(text)];
}

/** Parses `HOST:PORT`, `[IPV6]:PORT`, `:PORT` or `PORT`. `0` alone is off, while `:0` is any free port. */
export function listenAddress(text: string): ListenAddress | "off" {
  if (text === "0") return "off";
  const [, ipv6, name, port] = /^(?:(?:\[([^\]]+)\]|([^:[\]/]*)):)?(\d+)$/.exec(text) ?? [];
  if (port === undefined || Number(port) > 65_535) {
    throw new InvalidArgumentError("Expected HOST:PORT, :PORT, or 0 for none.");
  }
  return { host: ipv6 ?? (name || undefined), port: Number(port) };
}

/** Reads a Kubernetes quantity. */
export function bytesPerSecond(text: string): number {
  const [, count, prefix = "", binary] = /^(\d+(?:\.\d+)?)(?:([kKMG])(i)?)?$/.exec(text) ?? [];
  if (!count) throw new InvalidArgumentError("Expected bytes a second, such as 500k, 50M or 1Gi.");
  return Math.ceil(Number(count) * (binary ? 1024 : 1000) ** ["", "K", "M", "G"].indexOf(prefix.toUpperCase()));
}
