import { pullDefaults, type NodeImage, type TagSpec, type TagStatus } from "../../api/v1alpha1/index.ts";

export interface Entry {
  repository: string;
  spec: TagSpec;
  /** What the daemon last said of this tag, which may be about an earlier version. */
  reported: TagStatus | undefined;
  /** The same, if it is about the entry's present version. */
  status: TagStatus | undefined;
}

/** The user's entries, each with its line of the status. */
export function entriesOf({ spec, status }: NodeImage): Entry[] {
  const statuses = new Map(Object.entries(status?.imageStatuses ?? {}));
  return Object.entries(spec?.images ?? {}).flatMap(([repository, { tags }]) => {
    const lines = new Map(statuses.get(repository)?.tags.map((line) => [line.tag, line]));
    return tags.map((tag) => {
      const reported = lines.get(tag.tag);
      const current = (reported?.version ?? pullDefaults.version) === (tag.version ?? pullDefaults.version);
      return { repository, spec: tag, reported, status: current ? reported : undefined };
    });
  });
}
