// We parse tar ourselves because npm's parsers decode names and xattr values as text, and both are bytes.
import {
  blockSize,
  brokenArchive,
  parseEntry,
  parseFraming,
  parsePax,
  text,
  type Extensions,
  type TarEntry,
} from "./tar-header.ts";

/** Gets each entry as one `begin`, any number of `data` and one `end`. A chunk is valid only during the call. */
export interface TarVisitor {
  /** True stops `write` before the entry's content. */
  begin(entry: TarEntry): boolean;
  data(chunk: Buffer): void;
  end(): void;
}

const maxExtensionSize = 1 << 20;

type State =
  | { at: "header" }
  | { at: "extension"; flag: string; size: number }
  | { at: "content"; left: number; padding: number }
  | { at: "padding"; left: number }
  | { at: "trailer" };

/** Takes an archive in chunks of any size, and copies no file content. */
export class TarReader {
  readonly #visitor: TarVisitor;
  #state: State = { at: "header" };
  #records: Extensions = new Map();
  /** GNU's, which outrank PAX records whichever comes first. */
  readonly #longNames: Extensions = new Map();
  #afterZeroBlock = false;
  #stopped = false;
  /** The start of a header or extension that a chunk ended in. */
  #carried: Buffer[] = [];
  #carriedLength = 0;

  constructor(visitor: TarVisitor) {
    this.#visitor = visitor;
  }

  /** Returns how many bytes it used: all, unless the visitor stopped it. */
  write(chunk: Buffer): number {
    let offset = 0;
    for (this.#stopped = false; offset < chunk.length && !this.#stopped;) offset += this.#take(chunk, offset);
    return offset;
  }

  /** The caller has dealt with so much of the entry's content by itself. */
  skipContent(length: number): void {
    const state = this.#state;
    if (state.at !== "content") return;
    state.left -= length;
    if (state.left === 0) this.#endEntry(state.padding);
  }

  /** Like Go, this accepts an archive that lacks its trailer or its last padding. */
  finish(): void {
    if (this.#state.at === "content" || this.#state.at === "extension" || this.#carriedLength > 0) {
      throw brokenArchive("it ends inside an entry");
    }
  }

  /** Returns how many bytes it used. */
  #take(chunk: Buffer, offset: number): number {
    const state = this.#state;
    const available = chunk.length - offset;
    switch (state.at) {
      case "header":
        return this.#gather(chunk, offset, blockSize, (block) => this.#header(block));
      case "extension":
        return this.#gather(chunk, offset, state.size, (body) => this.#extension(state.flag, body));
      case "content": {
        const length = Math.min(state.left, available);
        this.#visitor.data(chunk.subarray(offset, offset + length));
        this.skipContent(length);
        return length;
      }
      case "padding": {
        const length = Math.min(state.left, available);
        this.#skip(state.left - length);
        return length;
      }
      case "trailer":
        return available;
    }
  }

  #gather(chunk: Buffer, offset: number, size: number, whole: (bytes: Buffer) => void): number {
    const part = chunk.subarray(offset, offset + size - this.#carriedLength);
    if (this.#carriedLength + part.length < size) {
      this.#carried.push(Buffer.from(part));
      this.#carriedLength += part.length;
    } else if (this.#carriedLength === 0) {
      whole(part);
    } else {
      this.#carriedLength = 0;
      whole(Buffer.concat([...this.#carried.splice(0), part]));
    }
    return part.length;
  }

  #header(block: Buffer): void {
    const framing = parseFraming(block);
    if (!framing) {
      if (this.#afterZeroBlock) this.#state = { at: "trailer" };
      this.#afterZeroBlock = true;
      return;
    }
    if (this.#afterZeroBlock) throw brokenArchive("an entry follows its end");

    const { flag, size } = framing;
    if ("xgLK".includes(flag)) {
      if (size > maxExtensionSize) throw brokenArchive("an extended header is over 1 MiB");
      if (size > 0) this.#state = { at: "extension", flag, size };
      else this.#extension(flag, Buffer.alloc(0));
      return;
    }
    for (const [key, name] of this.#longNames) if (name) this.#records.set(key, name);
    const entry = parseEntry(block, flag, size, this.#records);
    this.#dropExtensions();
    this.#stopped = this.#visitor.begin(entry);
    if (entry.size === 0) this.#endEntry(0);
    else this.#state = { at: "content", left: entry.size, padding: paddingAfter(entry.size) };
  }

  /** Global headers (`g`) are dropped, as containerd drops them. To Go they are entries, which use up extensions. */
  #extension(flag: string, body: Buffer): void {
    if (flag === "x") this.#records = parsePax(body);
    if (flag === "L") this.#longNames.set("path", text(body, 0, body.length));
    if (flag === "K") this.#longNames.set("linkpath", text(body, 0, body.length));
    if (flag === "g") this.#dropExtensions();
    this.#skip(paddingAfter(body.length));
  }

  #dropExtensions(): void {
    if (this.#records.size > 0) this.#records.clear();
    if (this.#longNames.size > 0) this.#longNames.clear();
  }

  #endEntry(padding: number): void {
    this.#visitor.end();
    this.#skip(padding);
  }

  #skip(left: number): void {
    this.#state = left > 0 ? { at: "padding", left } : { at: "header" };
  }
}

function paddingAfter(size: number): number {
  return (blockSize - (size % blockSize)) % blockSize;
}
