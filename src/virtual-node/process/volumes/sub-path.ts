import { chmod, mkdir, open, readlink, realpath, type FileHandle } from "node:fs/promises";
import { errorCode } from "../../../linux/errno.ts";
import { descriptorPath } from "../linux/mounts.ts";
import { configError } from "../spec.ts";

const O_PATH = 0o1000_0000;

/**
 * Opens a path within a volume, making the folders that are missing. Containers can change the volume meanwhile, so
 * each step starts from the descriptor of the last, and is checked after it is open.
 */
export async function openSubPath(volume: string, subPath: string): Promise<FileHandle> {
  const parts = subPath.split("/").filter((part) => part !== "" && part !== ".");
  const outside = configError("a subPath leads out of its volume");
  if (subPath.startsWith("/") || parts.includes("..")) throw outside;
  const root = await realpath(volume);
  let current = await open(root, O_PATH);
  try {
    const { mode } = await current.stat();
    for (const part of parts) {
      await using parent = current;
      const path = `${descriptorPath(parent.fd)}/${part}`;
      const made = await mkdir(path).then(
        () => true,
        (error: unknown) => (errorCode(error) === "EEXIST" ? false : Promise.reject(error)),
      );
      current = await open(path, O_PATH);
      const found = await readlink(descriptorPath(current.fd));
      if (!`${found}/`.startsWith(root === "/" ? root : `${root}/`)) throw outside;
      if (made) await chmod(descriptorPath(current.fd), mode & 0o7777);
    }
    return current;
  } catch (error) {
    await current.close();
    // The system's message names only a descriptor. Ours leaves out the path, which may come from a Secret.
    const code = errorCode(error);
    throw code ? configError(`cannot open or make a subPath in its volume: ${code}`) : error;
  }
}
