// A model's layers in onnxruntime-web: a graph from embedded rows to hidden states, and its cache of keys and values.

import { BookendError, ensure, messageOf } from "./error.js";

/** What is used of onnxruntime-web. The app brings its own copy, as `import * as ort from "onnxruntime-web/webgpu"`. */
export interface Runtime {
  InferenceSession: { create(graph: never, options: never): Promise<unknown> };
  Tensor: { fromGpuBuffer(buffer: GPUBuffer, options: never): unknown };
  env: { webgpu: { device?: unknown } };
}

export interface Tensor {
  readonly type: string;
  readonly dims: readonly number[];
  readonly data: ArrayLike<number>;
  readonly gpuBuffer: GPUBuffer;
  dispose(): void;
}

interface Port {
  name: string;
  type: string;
  shape: (number | string)[];
}

interface Session {
  readonly inputMetadata: readonly Port[];
  readonly outputNames: readonly string[];
  run(inputs: Record<string, Tensor>): Promise<Record<string, Tensor>>;
  release(): Promise<void>;
}

const ROWS = "inputs_embeds";
const [PAST, PRESENT] = ["past_key_values.", "present."];
const HIDDEN = ["hidden_states", "last_hidden_state"];

export class Layers {
  /** Of the rows. */
  readonly type: "float32" | "float16";
  /** As the graph gives it, which may be a name. */
  readonly width: number | string | undefined;
  /** The ids whose keys and values are in the cache. */
  #seen: number[] = [];
  #cache: Record<string, Tensor> = {};
  readonly #hidden: string;

  private constructor(
    private readonly ort: Runtime,
    private readonly session: Session,
    private readonly headSize: number | undefined,
  ) {
    const rows = session.inputMetadata.find(({ name }) => name === ROWS);
    const hidden = session.outputNames.find((name) => HIDDEN.includes(name));
    const expected = "export it with exclude_embeds and exclude_lm_head";
    ensure(rows && hidden, `the layers must take \`${ROWS}\` and give \`${HIDDEN[0]}\`; ${expected}`, "model");
    [this.type, this.width, this.#hidden] = [rows.type === "float16" ? "float16" : "float32", rows.shape[2], hidden];
    for (const { name } of session.inputMetadata) {
      const isKnown = name.startsWith(PAST) || [ROWS, "attention_mask", "position_ids"].includes(name);
      ensure(isKnown, `the layers take \`${name}\`, which bookend cannot give`, "unsupported");
    }
    this.#clear();
  }

  static async open(ort: Runtime, graph: unknown, options: object, headSize: number | undefined): Promise<Layers> {
    const session = (await ort.InferenceSession.create(graph as never, options as never).catch((thrown: unknown) => {
      throw new BookendError("model", `onnxruntime could not open the layers: ${messageOf(thrown)}`);
    })) as Session;
    try {
      return new Layers(ort, session, headSize);
    } catch (thrown) {
      await session.release();
      throw thrown;
    }
  }

  #tensor(type: string, values: ArrayLike<number | bigint>, dims: number[]): Tensor {
    return Reflect.construct(this.ort.Tensor as unknown as CallableFunction, [type, values, dims]);
  }

  #replaceCache(cache: Record<string, Tensor>): void {
    for (const tensor of Object.values(this.#cache)) {
      tensor.dispose();
    }
    this.#cache = cache;
  }

  #clear(): void {
    const empty = ({ name, type, shape: [, heads, , stated] }: Port): [string, Tensor] => {
      const size = typeof stated === "number" ? stated : this.headSize;
      ensure(typeof heads === "number", `\`${name}\` does not say how many heads it has`, "unsupported");
      ensure(
        size,
        `the layers do not say how wide an attention head is; give \`headSize\`, which is config.json's head_dim`,
      );
      return [
        name,
        this.#tensor(type, type === "float16" ? new Uint16Array() : new Float32Array(), [1, heads, 0, size]),
      ];
    };
    this.#replaceCache(
      Object.fromEntries(this.session.inputMetadata.filter(({ name }) => name.startsWith(PAST)).map(empty)),
    );
    this.#seen = [];
  }

  /** The ids of a sequence that are still to be run. The cache stays if the sequence goes on from it. */
  rest(ids: number[]): number[] {
    if (ids.length <= this.#seen.length || this.#seen.some((id, at) => id !== ids[at])) {
      this.#clear();
    }
    return ids.slice(this.#seen.length);
  }

  #rowsIn(rows: Float32Array | GPUBuffer, dims: number[]): Tensor {
    if (!(rows instanceof Float32Array)) {
      return this.ort.Tensor.fromGpuBuffer(rows, { dataType: this.type, dims } as never) as Tensor;
    }
    const Halves: (new (values: Float32Array) => ArrayLike<number>) | undefined = Reflect.get(
      globalThis,
      "Float16Array",
    );
    ensure(this.type === "float32" || Halves, "layers in f16 need a browser with Float16Array", "unsupported");
    return this.#tensor(this.type, Halves && this.type === "float16" ? new Halves(rows) : rows, dims);
  }

  /** The hidden states of the next ids, from their rows. The caller disposes of them. */
  async run(ids: number[], rows: Float32Array | GPUBuffer, width: number): Promise<Tensor> {
    const [first, all] = [this.#seen.length, this.#seen.length + ids.length];
    const offered: Record<string, Tensor> = {
      ...this.#cache,
      [ROWS]: this.#rowsIn(rows, [1, ids.length, width]),
      attention_mask: this.#tensor("int64", new BigInt64Array(all).fill(1n), [1, all]),
      position_ids: this.#tensor(
        "int64",
        BigInt64Array.from(ids, (_, at) => BigInt(first + at)),
        [1, ids.length],
      ),
    };
    const inputs = Object.fromEntries(this.session.inputMetadata.map(({ name }) => [name, offered[name] as Tensor]));
    const { [this.#hidden]: hidden, ...others } = await this.session.run(inputs).catch((thrown: unknown) => {
      throw new BookendError("device", `onnxruntime could not run the layers on ${all} tokens: ${messageOf(thrown)}`);
    });
    this.#replaceCache(
      Object.fromEntries(Object.entries(others).map(([name, tensor]) => [name.replace(PRESENT, PAST), tensor])),
    );
    this.#seen.push(...ids);
    return hidden as Tensor;
  }

  async close(): Promise<void> {
    this.#replaceCache({});
    await this.session.release();
  }
}
