// Where each format puts its layers' files. The sources are ORAS's file store, modelpack/model-spec, docker/model-spec
// with the names of Docker Model Runner, and KitOps's ModelKit specification.
import { posix } from "node:path";
import { z } from "zod";
import { jsonOf } from "../../files/json.ts";
import { toByteString, type ByteString } from "../../linux/byte-string.ts";
import { PullError } from "../pull-error.ts";
import type { Descriptor } from "../registry/repository.ts";
import { badName, inLayer, Names, pathOf } from "./names.ts";

export type Placement = { readonly blob: Descriptor } & (
  | { readonly kind: "file"; readonly path: ByteString; readonly executable: boolean }
  /** A tar archive, plain or compressed, to be unpacked in `folder`. */
  | { readonly kind: "archive"; readonly folder: ByteString }
);

export const kitfileType = "application/vnd.kitops.modelkit.config.v1+json";
export const titleKey = "org.opencontainers.image.title";
const pathKeys = ["org.cncf.model.filepath", "org.cnai.model.filepath"];
const emptyType = "application/vnd.oci.empty.v1+json";

/** ORAS gives a raw file the type of an image's tar layer, so only these types say that a layer is an archive. */
const archiveType =
  /^application\/vnd\.((cncf|cnai)\.model|docker\.ai|kitops\.modelkit|jozu\.model)\..*\.tar(\+gzip|\+zstd)?$/;
const kitType = /^application\/vnd\.kitops\.modelkit\.(\w+)\./;
const codeType = /^application\/vnd\.(cncf|cnai)\.model\.code\./;

/** For layers that have no name of their own, as the first of Docker's models do. */
const dockerNames = new Map([
  ["application/vnd.docker.ai.gguf.v3", "model.gguf"],
  ["application/vnd.docker.ai.gguf.v3.lora", "adapter.gguf"],
  ["application/vnd.docker.ai.gguf.v3.mmproj", "model.mmproj"],
  ["application/vnd.docker.ai.mmproj", "model.mmproj"],
  ["application/vnd.docker.ai.safetensors", "model.safetensors"],
  ["application/vnd.docker.ai.dduf", "model.dduf"],
  ["application/vnd.docker.ai.chat.template.jinja", "template.jinja"],
  ["application/vnd.docker.ai.license", "LICENSE"],
]);

const kitItem = z.object({ path: z.string().optional(), digest: z.string().optional() });
const kitItems = z.array(kitItem).nullish();
const kitfile = z.object({
  model: kitItem.extend({ parts: kitItems }).nullish(),
  code: kitItems,
  datasets: kitItems,
  docs: kitItems,
});
type Kitfile = z.infer<typeof kitfile>;

/** `config` is the content of a Kitfile. The names that the manifest gives are checked here, before any download. */
export function placementsOf(layers: readonly Descriptor[], config: Buffer | undefined): Placement[] {
  const kit = config && readKitfile(config, layers);
  const names = new Names();
  const titles = new Set<ByteString>();

  function place(blob: Descriptor): Placement {
    const annotations = blob.annotations ?? {};
    const stated = [...pathKeys, titleKey].map((key) => annotations[key]).find(Boolean);
    if (archiveType.test(blob.mediaType)) {
      // The archive's own names decide, but this one has no better excuse.
      if (stated) pathOf(toByteString(stated));
      return { blob, kind: "archive", folder: kit ? kitFolder(kit, blob, layers) : "" };
    }
    const name = stated ?? dockerName(blob, layers);
    if (!name) {
      const advice = `give it the annotation ${titleKey}`;
      throw new PullError("InvalidImage", `it has the type ${blob.mediaType} and no file name: ${advice}`);
    }
    const path = pathOf(toByteString(name));
    if (annotations["io.deis.oras.content.unpack"] !== "true") {
      names.add(path, "file");
      return { blob, kind: "file", path, executable: isExecutable(blob) };
    }
    if (titles.has(path)) throw badName(path, "appears twice");
    titles.add(path);
    names.add(path, "folder");
    // Each name in the archive begins with the title.
    return { blob, kind: "archive", folder: "" };
  }

  return layers
    .filter(({ mediaType, annotations }) => mediaType !== emptyType || annotations?.[titleKey])
    .map((blob) => inLayer(blob.digest, () => place(blob)));
}

/** Shards are numbered as llama.cpp and transformers expect. */
function dockerName(blob: Descriptor, layers: readonly Descriptor[]): string | undefined {
  const name = dockerNames.get(blob.mediaType);
  const alike = name ? layers.filter(({ mediaType }) => mediaType === blob.mediaType) : [];
  if (!name || alike.length === 1) return name;
  const [position, count] = [alike.indexOf(blob) + 1, alike.length].map((each) => String(each).padStart(5, "0"));
  const { name: stem, ext } = posix.parse(name);
  return `${stem}-${position}-of-${count}${ext}`;
}

/** Only code: an executable needs a copy of its own, and some machines call every file executable. */
function isExecutable({ mediaType, annotations = {} }: Descriptor): boolean {
  const metadata = annotations["org.cncf.model.file.metadata+json"] ?? annotations["org.cnai.model.file.metadata+json"];
  const mode = z.object({ mode: z.int() }).safeParse(jsonOf(Buffer.from(metadata ?? ""))).data?.mode ?? 0;
  return codeType.test(mediaType) && (mode & 0o111) !== 0;
}

function readKitfile(bytes: Buffer, layers: readonly Descriptor[]): Kitfile {
  const kit = kitfile.safeParse(jsonOf(bytes)).data;
  if (!kit) throw new PullError("InvalidImage", "its Kitfile is malformed: pack it again");
  const hasModel = layers.some(({ mediaType }) => kitType.exec(mediaType)?.[1] === "model");
  if (kit.model?.path && /[:@]/.test(kit.model.path) && !hasModel) {
    const why = `it takes its model from another ModelKit, ${kit.model.path.slice(0, 200)}`;
    throw new PullError("UnsupportedImage", `${why}. Pack the model's files into this one`);
  }
  return kit;
}

/** An early ModelKit, whose Kitfile lists no digests, leaves the folders above each item out of its archive. */
function kitFolder(kit: Kitfile, blob: Descriptor, layers: readonly Descriptor[]): ByteString {
  const roleOf = ({ mediaType }: Descriptor) => kitType.exec(mediaType)?.[1] ?? "";
  const items = new Map([
    ["model", kit.model && [kit.model]],
    ["modelpart", kit.model?.parts],
    ["code", kit.code],
    ["dataset", kit.datasets],
    ["docs", kit.docs],
  ]).get(roleOf(blob));
  const item = items?.[layers.filter((layer) => roleOf(layer) === roleOf(blob)).indexOf(blob)];
  return item?.path && !item.digest ? pathOf(posix.dirname(pathOf(toByteString(item.path)))) : "";
}
