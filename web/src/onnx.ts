/// <reference lib="esnext.disposable" preserve="true" />
// `bookend/onnx`: text from a model whose layers run in onnxruntime-web, and whose two ends run here.

import { checkKeys, count, tokenIds } from "./arrays.js";
import { requestAdapter } from "./device.js";
import { createEngine, type Engine } from "./engine.js";
import { BookendError, ensure } from "./error.js";
import { until } from "./fault.js";
import { Layers, type Runtime, type Tensor } from "./layers.js";
import type { Sampler } from "./sampler.js";
import type { Ids, LoadOptions, ModelSource, Sampling, WasmOptions } from "./types.js";
import type { Vocabulary } from "./vocabulary.js";

export type { Runtime };

export interface ModelOptions extends WasmOptions {
  /** The URL or the bytes of a graph from `inputs_embeds` to `hidden_states`, with a cache of keys and values. */
  layers: string | Uint8Array;
  /** For onnxruntime's session, such as its `externalData`. */
  session?: object;
  /** The width of an attention head, if the graph does not give it. */
  headSize?: number;
  /** Any model with the two ends, such as the whole graph. Only its tables are fetched. */
  tables: ModelSource;
  load?: LoadOptions;
  /** As for `createEngine`. On a GPU, onnxruntime opens the device and bookend adopts it. */
  device?: "auto" | "gpu" | "cpu";
  /** bookend's. onnxruntime's are `ort.env.wasm.numThreads`. */
  threads?: number;
}

export interface GenerateOptions {
  /** The penalties count the prompt too. */
  sampling?: Sampling;
  /** The ids that end the text. They are not yielded. */
  stop?: Ids;
  /** 256 by default. */
  maxTokens?: number;
  signal?: AbortSignal;
}

const MODEL_KEYS: Record<keyof ModelOptions, 0> = {
  layers: 0,
  session: 0,
  headSize: 0,
  tables: 0,
  load: 0,
  device: 0,
  threads: 0,
  wasm: 0,
  relaxedWasm: 0,
};
const GENERATE_KEYS: Record<keyof GenerateOptions, 0> = { sampling: 0, stop: 0, maxTokens: 0, signal: 0 };
/** The tokens of a prompt that go through the layers at once. A signal is heard between them. */
const CHUNK = 64;

/** Lets messages and clicks in. On wasm, nothing else in a step waits for the event loop, and a timer would add 4 ms. */
function breathe(): Promise<void> {
  const { port1, port2 } = new MessageChannel();
  port2.postMessage(null);
  return new Promise((resolve) => {
    port1.onmessage = () => resolve(port1.close());
  });
}

/** Opens a model's layers in onnxruntime-web, and its ends on the same device. */
export async function openModel(ort: Runtime, options: ModelOptions): Promise<Model> {
  checkKeys(options, MODEL_KEYS);
  const { device = "auto", threads, wasm, relaxedWasm } = options;
  ensure(["auto", "gpu", "cpu"].includes(device), `the device is "${device}"; expected "auto", "gpu" or "cpu"`);
  const orNone = (thrown: unknown): Promise<never> | undefined =>
    device === "gpu" ? Promise.reject(thrown) : undefined;
  const isOnGpu = device !== "cpu" && (await requestAdapter(device === "gpu").catch(orNone)) !== undefined;
  const where = isOnGpu
    ? { executionProviders: ["webgpu"], preferredOutputLocation: "gpu-buffer" }
    : { executionProviders: ["wasm"] };
  const layers = await Layers.open(ort, options.layers, { ...options.session, ...where }, options.headSize);
  let engine: Engine | undefined;
  try {
    const gpu = isOnGpu ? ((await ort.env.webgpu.device) as GPUDevice | undefined) : "cpu";
    ensure(gpu, 'onnxruntime has no WebGPU device; import it from "onnxruntime-web/webgpu"', "device");
    engine = await createEngine({ device: gpu, threads, wasm, relaxedWasm });
    const vocab = await engine.load(options.tables, options.load);
    const { width, embedding, head, warnings } = vocab.model;
    ensure(embedding && head, `the tables lack an end: ${warnings.join("; ")}`, "model");
    const fits = typeof layers.width !== "number" || layers.width === width;
    ensure(embedding.width === width, `the embedding is ${embedding.width} wide, but the head is ${width}`, "model");
    ensure(fits, `the layers are ${layers.width} wide, but the tables are ${width}`, "model");
    return new Model(layers, engine, vocab);
  } catch (thrown) {
    await Promise.all([engine?.dispose(), layers.close()]);
    throw thrown;
  }
}

/** A whole language model. On a GPU, rows and hidden states stay there, and only each token is read back. */
export class Model {
  readonly #layers: Layers;
  /** On a GPU, where the embedding goes. */
  readonly #rows: GPUBuffer | undefined;
  readonly #life = new AbortController();
  /** The step in progress, or the last. */
  #step: Promise<unknown> = Promise.resolve();
  /** It stands for the latest call of `generate`. */
  #latest: symbol | undefined;
  #disposal: Promise<void> | undefined;

  /** @internal */
  constructor(
    layers: Layers,
    readonly engine: Engine,
    readonly vocab: Vocabulary,
  ) {
    this.#layers = layers;
    this.#rows = engine.device && engine.createBuffer(4 * CHUNK * vocab.model.width, "rows");
    void engine.device?.lost.then(({ message, reason }) =>
      this.#life.abort(new BookendError("device", `onnxruntime's device was lost: ${message || reason}`)),
    );
  }

  /**
   * Yields the ids that follow a prompt. If the prompt goes on from the last call's text, as a chat's does, only the new
   * part is run. A cancelled call throws its signal's reason, and a later call ends an unfinished one.
   */
  async *generate(prompt: Ids, options: GenerateOptions = {}): AsyncGenerator<number, void, undefined> {
    checkKeys(options, GENERATE_KEYS);
    const { sampling, stop = [], maxTokens = 256, signal } = options;
    const [ids, stops, most, own] = [[...tokenIds(prompt)], tokenIds(stop), count("maxTokens", maxTokens), Symbol()];
    ensure(ids.length > 0, "the prompt has no tokens");
    const sampler = this.engine.createSampler(sampling);
    sampler.observe(ids);
    this.#latest = own;
    const checkWanted = (): void => {
      this.#life.signal.throwIfAborted();
      signal?.throwIfAborted();
      ensure(this.#latest === own, "a later call of `generate` has taken over");
    };
    try {
      for (let drawn = 0; drawn < most; drawn++) {
        const step = this.#step.then(() => this.#draw(ids, sampler, checkWanted));
        this.#step = step.catch(() => {});
        const token = await until(this.#life.signal, step);
        if (stops.includes(token)) {
          return;
        }
        ids.push(token);
        yield token;
      }
    } finally {
      sampler.dispose();
    }
  }

  /** The token after `ids`. */
  async #draw(ids: number[], sampler: Sampler, checkWanted: () => void): Promise<number> {
    checkWanted();
    for (const rest = this.#layers.rest(ids); ; ) {
      await breathe();
      checkWanted();
      const chunk = rest.splice(0, CHUNK);
      const hidden = await this.#layers.run(chunk, await this.#embed(chunk), this.vocab.model.width);
      try {
        if (rest.length === 0) {
          return await this.#sampleLast(hidden, sampler);
        }
      } finally {
        hidden.dispose();
      }
    }
  }

  async #embed(ids: number[]): Promise<Float32Array | GPUBuffer> {
    if (!this.#rows) {
      return this.vocab.embed(ids);
    }
    this.vocab.submitEmbed({
      ids,
      rows: { buffer: this.#rows, type: this.#layers.type === "float16" ? "f16" : "f32" },
    });
    return this.#rows;
  }

  #sampleLast(hidden: Tensor, sampler: Sampler): Promise<number> {
    const { width } = this.vocab.model;
    const start = hidden.dims.reduce((product, size) => product * size) - width;
    if (!this.#rows) {
      return this.vocab.sample(Array.prototype.slice.call(hidden.data, start), sampler);
    }
    const [type, bytes] = hidden.type === "float16" ? (["f16", 2] as const) : (["f32", 4] as const);
    return this.vocab.sample({ buffer: hidden.gpuBuffer, offset: bytes * start, type }, sampler);
  }

  /** Ends any call of `generate`, and frees the layers and the tables. */
  dispose(): Promise<void> {
    const isLost = this.#life.signal.aborted;
    this.#life.abort(new BookendError("input", "the model has been disposed of"));
    // On a lost device, onnxruntime's step may never end.
    this.#disposal ??= (isLost ? Promise.resolve() : this.#step).then(async () => {
      await this.engine.dispose();
      this.#rows?.destroy();
      await this.#layers.close();
    });
    return this.#disposal;
  }

  [Symbol.dispose](): void {
    void this.dispose();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.dispose();
  }
}
