// From the nodes' inventories to what `nodeimage images -o json` prints.
import type { InventoryImage, NodeImage, NodeInventoryStatus } from "../../api/v1alpha1/index.ts";
import { controllerReason } from "../../controllers/node-image/status.ts";
import { currentLine, reportsOf } from "../../entries/reports.ts";
import { wantedPulls } from "../../entries/wanted.ts";
import { wantersByName } from "../../entries/wanters.ts";
import { isDigest } from "../../oci/digest.ts";
import { repositoryOf } from "../../oci/reference.ts";
import { compare } from "../status/fleet-report.ts";
import { canonicalOrSame, namesOfHeld, withBareDigest, type ImageMatcher } from "../status/image-matcher.ts";
import type { Owner } from "../status/owners.ts";
import { untaggedBeside } from "./untagged.ts";

/** What a node's NodeImage and its owners say. */
export interface NodeWants {
  name: string;
  /** No daemon is alive, so its inventory may be untrue. */
  silent: boolean;
  wanters: Map<string, string[]>;
  /** The images that the daemon keeps warm. Their status may be ahead of the inventory. */
  kept: InventoryImage[];
}

export interface ImageRow {
  /** A tag; or a digest, or else the ID, of an image that has no tag. */
  image: string;
  /** The digest, ID and size that most of the nodes have under this name. */
  digest?: string;
  imageID?: string;
  sizeBytes?: number;
  /** Nodes. Each is in one of the first three. */
  present: string[];
  missing: string[];
  unknown: string[];
  pinned: string[];
  inUse: string[];
  private: string[];
  wantedBy: string[];
  /** The present nodes on which the name means another image. */
  otherDigests: { digest: string; nodes: string[] }[];
  /** Of a bare digest: the names that the image has on the nodes. */
  names?: string[];
  /** Of a tag that was asked about: its repository's images with no tag, on the nodes that miss it. */
  untagged?: { digest: string; nodes: string[] }[];
}

export interface ImagesReport {
  nodes: number;
  images: ImageRow[];
}

export function wantsOf(nodeImage: NodeImage, owners: readonly Owner[]): NodeWants {
  const { name } = nodeImage.metadata;
  const pulls = wantedPulls(nodeImage.spec);
  const wanters = wantersByName(pulls, name);
  for (const owner of owners) {
    for (const image of owner.mayAsk(nodeImage).map(canonicalOrSame)) {
      wanters.set(image, [...(wanters.get(image) ?? []), owner.report.owner]);
    }
  }
  const reports = reportsOf(nodeImage);
  const kept = pulls.flatMap(({ key: image, entries: [entry], settings }): InventoryImage[] => {
    const line = entry && settings.permanent ? currentLine(reports(entry)) : undefined;
    if (line?.phase !== "Succeeded") return [];
    const names = [...new Set([image, ...(line.digest ? [`${repositoryOf(image)}@${line.digest}`] : [])])];
    const isPrivate = line.access !== undefined;
    return [
      { id: line.imageID ?? "", names, sizeBytes: line.bytesTotal ?? 0, pinned: line.pinned, private: isPrivate },
    ];
  });
  return { name, silent: controllerReason(nodeImage) !== undefined, wanters, kept };
}

type Inventories = ReadonlyMap<string, NodeInventoryStatus | undefined>;

interface Holding {
  node: string;
  image: InventoryImage;
}

/** With no `matchers`, every image that a node has or should have. */
export function reportImages(
  wants: readonly NodeWants[],
  inventories: Inventories,
  matchers: readonly ImageMatcher[],
): ImagesReport {
  const nodes = wants.toSorted((a, b) => compare(a.name, b.name));
  const holdings = new Map<string, Holding[]>();
  const wanters = new Map<string, Set<string>>();
  const rows = new Set<string>();
  function want(name: string, owners: readonly string[] = []): void {
    for (const owner of owners) wanters.set(name, (wanters.get(name) ?? new Set<string>()).add(owner));
  }
  for (const { name: node, silent, wanters: wanted, kept } of nodes) {
    for (const [name, owners] of wanted) {
      rows.add(name);
      for (const each of withBareDigest(name)) want(each, owners);
    }
    for (const [name, image] of silent ? [] : imagesByName(inventories.get(node)?.images ?? [], kept)) {
      const hasTag = image.names.some((each) => !each.includes("@"));
      if (isDigest(name) ? image.names.length === 0 : !hasTag || !name.includes("@")) rows.add(name);
      for (const other of image.names) want(name, wanted.get(other));
      if (!holdings.get(name)?.push({ node, image })) holdings.set(name, [{ node, image }]);
    }
  }

  const isCertain = ({ name, silent }: NodeWants) =>
    !silent && inventories.get(name) && !inventories.get(name)?.omitted;
  const certain = new Set(nodes.filter(isCertain).map(({ name }) => name));
  const chosen = matchers.flatMap((matcher) => {
    const among = (names: Iterable<string>) => [...names].filter((name) => matcher.matches(name));
    const found = [among(rows), among([...holdings.keys(), ...wanters.keys()])];
    return found.find(({ length }) => length > 0) ?? [matcher.name];
  });
  const images = [...(matchers.length > 0 ? new Set(chosen) : rows)].sort(compare).map((image): ImageRow => {
    const held = holdings.get(image) ?? [];
    const present = new Set(held.map(({ node }) => node));
    const absent = nodes.map(({ name }) => name).filter((name) => !present.has(name));
    const where = (flag: "pinned" | "inUse" | "private") => held.flatMap((each) => (each.image[flag] ? each.node : []));
    const [usual, ...others] = versionsOf(image, held);
    const missing = absent.filter((name) => certain.has(name));
    const untagged = matchers.some(({ name }) => name === image) ? untaggedOn(missing, image, inventories) : [];
    return {
      image,
      digest: usual?.digest,
      imageID: usual?.held[0]?.image.id,
      sizeBytes: usual?.held[0]?.image.sizeBytes,
      present: [...present],
      missing,
      unknown: absent.filter((name) => !certain.has(name)),
      pinned: where("pinned"),
      inUse: where("inUse"),
      private: where("private"),
      wantedBy: [...(wanters.get(image) ?? [])].sort(compare),
      otherDigests: others.map(({ digest, held: own }) => ({
        digest: digest ?? own[0]?.image.id ?? "",
        nodes: own.map(({ node }) => node),
      })),
      ...(isDigest(image) && { names: [...new Set(held.flatMap((each) => each.image.names))].sort(compare) }),
      ...(untagged.length > 0 && { untagged }),
    };
  });
  return { nodes: nodes.length, images };
}

function untaggedOn(nodes: readonly string[], tag: string, inventories: Inventories) {
  const found = nodes.flatMap((node) =>
    untaggedBeside(tag, inventories.get(node)?.images).map((digest) => ({ digest, node })),
  );
  return [...Map.groupBy(found, ({ digest }) => digest)].map(([digest, own]) => ({
    digest,
    nodes: own.map(({ node }) => node),
  }));
}

/** By all that each goes by. */
function imagesByName(listed: readonly InventoryImage[], kept: readonly InventoryImage[]): Map<string, InventoryImage> {
  const named = new Map(listed.flatMap((image) => namesOfHeld(image).map((name) => [name, image])));
  for (const image of kept) {
    for (const name of namesOfHeld(image)) if (named.get(name)?.id !== image.id) named.set(name, image);
  }
  return named;
}

/**
 * The most common first. Two nodes agree if they have a digest in common, as platforms that share an index do, or
 * else the same ID, as after an import.
 */
function versionsOf(name: string, held: readonly Holding[]): { digest: string | undefined; held: Holding[] }[] {
  const repository = repositoryOf(name);
  const digestsOf = ({ image }: Holding) =>
    image.names.flatMap((each) => {
      const [named, digest] = each.split("@");
      const fits = [image.id, each, digest].includes(name) || (named === repository && !name.includes("@"));
      return digest && fits ? [digest] : [];
    });
  const versions = [];
  for (let rest = held; rest.length > 0;) {
    const counts = Map.groupBy(rest.flatMap(digestsOf), (digest) => digest);
    const [digest] = [...counts].sort(([a, many], [b, more]) => more.length - many.length || compare(a, b))[0] ?? [];
    const seeds = digest ? rest.filter((each) => digestsOf(each).includes(digest)) : rest.slice(0, 1);
    const ids = new Set(seeds.map(({ image }) => image.id));
    versions.push({ digest, held: rest.filter(({ image }) => ids.has(image.id)) });
    rest = rest.filter(({ image }) => !ids.has(image.id));
  }
  return versions.sort((a, b) => b.held.length - a.held.length);
}
