// A model's files by name, wherever they are. `JsFiles` in src/web/files.rs reads them through this.

import { BookendError, ensure, messageOf } from "./error.js";
import { fetchWhole, Hidden, HttpFile, shown } from "./http.js";
import type { FetchOptions, FileSource, ModelSource } from "./types.js";

type Bytes = Uint8Array<ArrayBuffer>;

/** A table is read, cached and reported in blocks of this size, counted from its own start. */
const BLOCK = 1 << 20;

interface Opened {
  size: number;
  read(start: number, end: number, until: number, options: FetchOptions): Promise<Bytes>;
  close?(): void;
}

function isFileSource(source: unknown): source is FileSource {
  const classes = [URL, Blob, ArrayBuffer];
  return typeof source === "string" || ArrayBuffer.isView(source) || classes.some((kind) => source instanceof kind);
}

function toUrl(source: string | URL): URL {
  try {
    ensure(source !== "", "");
    return new URL(source, globalThis.document?.baseURI ?? globalThis.location?.href);
  } catch {
    throw new BookendError("input", `${JSON.stringify(source)} is not a URL`);
  }
}

function decoded(segment: string): string {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

function local(source: Exclude<FileSource, string | URL>): Opened {
  if (source instanceof Blob) {
    const read = (start: number, end: number): Promise<Bytes> =>
      source
        .slice(start, end)
        .arrayBuffer()
        .then(
          (bytes) => new Uint8Array(bytes),
          (thrown: unknown) =>
            Promise.reject(new Error(`the file cannot be read, and may have changed (${messageOf(thrown)})`)),
        );
    return { size: source.size, read };
  }
  const bytes = ArrayBuffer.isView(source)
    ? new Uint8Array(source.buffer, source.byteOffset, source.byteLength)
    : new Uint8Array(source);
  return { size: bytes.length, read: async (start, end) => bytes.subarray(start, end) };
}

export class Files {
  /** The file that the app named, if it named one. */
  readonly main: string | undefined;
  /** What messages call the model. */
  readonly label: string;
  /** Those of the load in progress. */
  options: FetchOptions = {};
  /** Hears of each block of a table: its size, and how far into the table it ends. */
  onBlock: ((bytes: number, done: number, total: number) => void) | undefined;

  readonly #given = new Map<string, FileSource>();
  /** Where to look for the files that were not given. */
  readonly #beside: URL | undefined;
  #hidden: Hidden | undefined;
  readonly #opened = new Map<string, Opened | undefined>();
  /** The last block of each table, as a read seldom ends where a block does. */
  readonly #last = new Map<string, { start: number; bytes: Bytes }>();

  constructor(
    source: ModelSource,
    private readonly absent: true | readonly string[] = [],
  ) {
    if (typeof source === "string" || source instanceof URL) {
      const url = toUrl(source);
      const isWeb = url.protocol !== "blob:" && url.protocol !== "data:";
      // transformers.js keeps graphs in a folder `onnx`, and the tokenizer above it.
      const depth = /\/onnx\/[^/]+\.onnx$/i.test(url.pathname) ? 2 : 1;
      this.#beside = isWeb ? (depth === 2 ? new URL(`../${url.search}`, url) : url) : undefined;
      this.main = isWeb ? decoded(url.pathname.split("/").slice(-depth).join("/")) || undefined : "model";
      this.label = shown(url);
      source = url;
    } else if (isFileSource(source)) {
      this.main = this.label = source instanceof File ? source.name : "the model's bytes";
    } else {
      ensure(
        typeof source === "object" && source !== null,
        "a model is a URL, a File, an ArrayBuffer, or several of them",
      );
      const entries =
        Symbol.iterator in source ? Array.from(source, (file) => [file?.name, file] as const) : Object.entries(source);
      for (const [name, file] of entries) {
        ensure(
          typeof name === "string" && isFileSource(file),
          "each of a model's files is a File, or has a name and a URL or bytes",
        );
        this.#given.set(name, file);
      }
      this.main = entries.length === 1 ? entries[0]?.[0] : undefined;
      this.label = this.main ?? "the model's files";
      return;
    }
    if (this.main !== undefined) {
      this.#given.set(this.main, source);
    }
  }

  names(): string[] | undefined {
    return this.#beside ? undefined : [...this.#given.keys()].sort();
  }

  #find(name: string): Exclude<FileSource, string> | undefined {
    const given = this.#given.get(name);
    if (given === undefined) {
      return (
        this.#beside && new URL(name.split("/").map(encodeURIComponent).join("/") + this.#beside.search, this.#beside)
      );
    }
    return typeof given === "string" ? toUrl(given) : given;
  }

  /**
   * A file that was only looked for, and that is refused or hidden, is absent if the app says so. Weights and their index may
   * be taken as absent in any case: the load then finds them in another form, or fails.
   */
  #unlessHidden<T>(name: string, found: Promise<T>): Promise<T | undefined> {
    return found.catch((thrown: unknown) => {
      if (!(thrown instanceof Hidden) || this.#given.has(name)) {
        throw thrown;
      }
      const matters = !/\.(safetensors|index\.json)$/.test(name);
      if (matters && this.absent !== true && !this.absent.includes(name)) {
        const advice = `If the model has no such file, add ${JSON.stringify(name)} to the option \`absent\`, or set that to true`;
        throw new BookendError("io", `${thrown.message}. ${advice}`);
      }
      this.#hidden = thrown;
      return undefined;
    });
  }

  /** Opens a file of weights. Undefined if there is none. */
  async size(name: string): Promise<number | undefined> {
    if (!this.#opened.has(name)) {
      const source = this.#find(name);
      const opened =
        source instanceof URL
          ? await this.#unlessHidden(name, HttpFile.open(source, !this.#given.has(name), this.options))
          : source && local(source);
      this.#opened.set(name, opened);
    }
    return this.#opened.get(name)?.size;
  }

  async whole(name: string, most: number): Promise<Bytes | undefined> {
    const source = this.#find(name);
    if (source instanceof URL) {
      const bytes = await this.#unlessHidden(name, fetchWhole(source, most, this.options));
      ensure(bytes || !this.#given.has(name), `${shown(source)} is not there (404), or is a web page`, "io");
      return bytes;
    }
    const file = source && local(source);
    ensure(!file || file.size <= most, `its ${file?.size} bytes are past the limit of ${most}`, "unsupported");
    return file?.read(0, file.size, file.size, this.options);
  }

  /** The bytes from `start` to `end` of an open file, in a table that lies from `first` to `last`. */
  async part(name: string, start: number, end: number, first: number, last: number): Promise<Bytes> {
    const [file, key, bytes] = [this.#opened.get(name), `${first} ${name}`, new Uint8Array(end - start)];
    ensure(file, `${name} is not open`, "io");
    for (let at = start; at < end; ) {
      this.options.signal?.throwIfAborted();
      const from = at - ((at - first) % BLOCK);
      const to = Math.min(from + BLOCK, last);
      let block = this.#last.get(key);
      if (block?.start !== from || block.bytes.length !== to - from) {
        block = { start: from, bytes: await file.read(from, to, last, this.options) };
        ensure(block.bytes.length === to - from, `${name} is truncated, or its buffer was transferred`, "io");
        this.#last.set(key, block);
        this.onBlock?.(to - from, to - first, last - first);
      }
      bytes.set(block.bytes.subarray(at - from, end - from), at - start);
      at = to;
    }
    if (end === last) {
      this.#last.delete(key);
    }
    return bytes;
  }

  /** Runs a load, and then ends its downloads, unless another load `continues` them. An error gains the model's name. */
  async during<T>(options: FetchOptions, load: () => Promise<T>, continues = false): Promise<T> {
    options.signal?.throwIfAborted();
    this.options = options;
    try {
      return await load();
    } catch (thrown) {
      this.close();
      options.signal?.throwIfAborted();
      if (this.#hidden && this.main === undefined && ![...this.#opened.values()].some(Boolean)) {
        throw this.#hidden;
      }
      if (thrown instanceof Error && "kind" in thrown && !thrown.message.includes(this.label)) {
        thrown.message = `${this.label}: ${thrown.message}`;
      }
      throw thrown;
    } finally {
      this.onBlock = undefined;
      if (!continues) {
        this.close();
      }
    }
  }

  close(): void {
    this.#last.clear();
    for (const file of this.#opened.values()) {
      file?.close?.();
    }
  }
}
