import { toByteString, type ByteString } from "../../linux/syscalls.ts";
import { AttributeWriter, readAttributes } from "./attributes.ts";
import { resolveIn, statIn } from "./paths.ts";

export interface InheritJob {
  readonly directory: string;
  readonly unlisted: readonly ByteString[];
  /** The layers below, topmost first. */
  readonly lower: readonly string[];
}

/**
 * Overlayfs shows a directory's attributes from the topmost layer that has it. So one that an archive only implies
 * must copy them from below, or a file put in /tmp would cost /tmp its sticky bit. The search is containerd's.
 */
export function inheritAttributes({ directory, unlisted, lower }: InheritJob): void {
  const writer = new AttributeWriter(toByteString(directory));
  const roots = lower.map(toByteString);
  for (const path of unlisted) {
    for (const root of roots) {
      const source = resolveIn(root, path);
      const stats = statIn(root, source);
      if (stats?.isDirectory()) writer.apply(path, "dir", readAttributes(`${root}/${source}`, stats));
      if (stats) break;
    }
  }
}
