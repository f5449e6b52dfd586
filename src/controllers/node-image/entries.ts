import {
  isObserved,
  lineId,
  pullDefaults,
  splitImage,
  statusLines,
  type NodeImage,
  type TagSpec,
  type TagStatus,
} from "../../api/v1alpha1/index.ts";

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
  const lines = statusLines(status);
  const requested = new Set(spec?.requests?.flatMap(({ images }) => images.map(splitImage).map(lineId)));
  return Object.entries(spec?.images ?? {}).flatMap(([repository, { tags }]) =>
    tags.map((tag) => {
      const id = lineId({ repository, tag: tag.tag });
      const reported = lines.get(id);
      // A request's line has no version until the daemon has seen the user's entry too.
      const version = reported?.version ?? (requested.has(id) ? undefined : pullDefaults.version);
      const current = version === (tag.version ?? pullDefaults.version);
      return { repository, spec: tag, reported, status: current ? reported : undefined };
    }),
  );
}

export type Line = Omit<Entry, "spec">;

/** What the status counts: the user's entries and the requests' images, once for each spelling. */
export function linesOf(nodeImage: NodeImage): Line[] {
  const reports = statusLines(nodeImage.status);
  const lines = new Map<string, Line>(
    entriesOf(nodeImage).map((entry) => [lineId({ repository: entry.repository, tag: entry.spec.tag }), entry]),
  );
  for (const request of nodeImage.spec?.requests ?? []) {
    const observed = isObserved(request, nodeImage.status);
    for (const name of request.images.map(splitImage)) {
      const id = lineId(name);
      const reported = reports.get(id);
      const line = lines.get(id) ?? { repository: name.repository, reported, status: reported };
      lines.set(id, observed ? line : { ...line, status: undefined });
    }
  }
  return [...lines.values()];
}
