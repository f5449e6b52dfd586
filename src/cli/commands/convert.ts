import type { Command } from "commander";
import { stringify } from "yaml";
import type { Manifest } from "../../files/manifests.ts";
import type { LogLevel } from "../../telemetry/logger.ts";
import { exitWhenOutputCloses } from "../closed-output.ts";
import { convert } from "../../convert/convert.ts";
import { logLevelOption, outputOption } from "../flags.ts";
import { readManifests } from "../manifest-files.ts";
import { namespaceName } from "../names.ts";
import { printable } from "../table.ts";

interface Flags {
  namespace?: string;
  keepNamespaces?: boolean;
  output: "yaml" | "json";
  logLevel: LogLevel;
}

export function define(command: Command): void {
  command
    .description(
      "Prints OpenKruise's, kube-fledged's and KubeEdge's image manifests as nodeimage's. " +
        "Each field that cannot be carried over is named on standard error. It needs no cluster.",
    )
    .argument("<file...>", "YAML or JSON manifests; - for standard input")
    .option("-n, --namespace <name>", 'the namespace of objects that name none (default: "default")', namespaceName)
    .option("--keep-namespaces", "make Kruise's jobs and kube-fledged's caches NamespacedImageCaches")
    .addOption(outputOption("yaml", "json"))
    .addOption(logLevelOption("warn"))
    .action(async (files: string[], { output, logLevel, ...options }: Flags) => {
      exitWhenOutputCloses();
      const manifests: Manifest[][] = [];
      for (const file of files) manifests.push(await readManifests(file));
      const { objects, notes, errors } = convert(manifests.flat(), options);

      for (const error of errors) console.error(`nodeimage: ${printable(error)}`);
      if (errors.length > 0) throw new Error("nothing was converted");
      if (logLevel !== "error" && logLevel !== "silent") for (const note of notes) console.error(printable(note));
      if (objects.length === 0) throw new Error("found no image manifest of OpenKruise, kube-fledged or KubeEdge");
      process.stdout.write(
        output === "json"
          ? `${JSON.stringify({ apiVersion: "v1", kind: "List", items: objects }, undefined, 2)}\n`
          : objects.map((object) => stringify(object, yamlOptions)).join("---\n"),
      );
    });
}

/** A string such as `yes` or `0o7` is quoted if either version of YAML would take it for something else. */
const yamlOptions = { compat: "yaml-1.1", aliasDuplicateObjects: false, lineWidth: 0 };
