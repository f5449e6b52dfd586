import type { Command } from "commander";
import {
  group,
  imageCacheKind,
  imagePrePullJobKind,
  namespacedImageCacheKind,
  nodeUpgradeJobKind,
  objectNameSchema,
  type KindDescriptor,
} from "../../api/v1alpha1/index.ts";
import { connect } from "../../kube/client.ts";
import { checked, repeated } from "../flags.ts";
import { namespaceName } from "../names.ts";
import { version } from "../version.ts";
import { addWaitFlags, awaitAll, runToVerdict, type Subject, type WaitFlags } from "../warm/follow.ts";
import type { CacheOrJob } from "../warm/verdict.ts";

const kinds: KindDescriptor<CacheOrJob>[] = [
  imageCacheKind,
  namespacedImageCacheKind,
  imagePrePullJobKind,
  nodeUpgradeJobKind,
];

export function define(command: Command): void {
  command
    .description(
      "Waits for caches and jobs. It exits 0 only when their nodes are done, and 1 as soon as they cannot be.",
    )
    .argument(
      "<kind/name...>",
      "such as imagecache/models, nic/web or imageprepulljob/once",
      repeated(checked(subjectOf)),
    )
    .option("-n, --namespace <name>", "that of a NamespacedImageCache (default: the kubeconfig's)", namespaceName);
  addWaitFlags(command).action(async (named: Subject[], flags: WaitFlags) => {
    const { kubeconfig, context } = flags;
    const client = await connect({ kubeconfig, context, userAgent: `nodeimage-wait/${version}` });
    const namespace = flags.namespace ?? client.access.namespace;
    const subjects = named.map((subject) => (subject.kind.namespaced ? { ...subject, namespace } : subject));
    await runToVerdict(flags, (signal) => awaitAll(client, subjects, flags, signal));
    await client.close();
  });
}

/** Takes a kind as kubectl does: in the plural too, by a short name, or with its group. */
function subjectOf(text: string): Subject {
  const [, type = "", name = ""] = /^([^/]+)\/(.+)$/.exec(text) ?? [];
  const word = type.toLowerCase().replace(`.${group}`, "");
  const kind = kinds.find((each) => [each.kind.toLowerCase(), each.plural, ...(each.shortNames ?? [])].includes(word));
  if (kind && objectNameSchema.safeParse(name).success) return { title: `${kind.kind}/${name}`, kind, name };
  throw new Error(`Expected KIND/NAME, with one of the kinds ${kinds.map((each) => each.kind).join(", ")}`);
}
