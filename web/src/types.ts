// The settings that the package takes, and the facts that it gives.

/** One file: its URL, or its bytes. */
export type FileSource = string | URL | Blob | ArrayBuffer | ArrayBufferView<ArrayBuffer>;

/**
 * A model. The URL of a `.safetensors` or `.gguf` file, a shard, an index or a folder (ending in `/`) also finds the
 * files beside it. Otherwise give them together: as `File`s, or by name, such as `{ "config.json": blob, ... }`.
 */
export type ModelSource = FileSource | Iterable<File> | Record<string, FileSource>;

export interface EngineOptions {
  /** `auto`, the default, takes a hardware GPU or else the CPU. `gpu` takes any adapter, even a software one, or fails. */
  device?: "auto" | "gpu" | "cpu";
  /** For the app's own shaders. `subgroups` and `shader-f16` are always asked for where they are offered. */
  requiredFeatures?: Iterable<GPUFeatureName>;
  /** The others stay at WebGPU's defaults. */
  requiredLimits?: Record<string, number>;
  powerPreference?: GPUPowerPreference;
  /** Called once a lost device has been replaced and every vocabulary loaded again. The app's buffers are gone. */
  onRecovered?: (lost: GPUDeviceLostInfo | undefined) => void;
  /** Where the wasm is, if not beside the package's own script. Only the first engine's counts. */
  wasm?: string | URL | Response | BufferSource | WebAssembly.Module;
}

export interface EngineInfo {
  name: string;
  /** `software` is an adapter that runs shaders on the CPU. Browsers do not say what `other` is. */
  kind: "other" | "software" | "cpu";
  backend: "webgpu" | "simd128";
  /** Whether the shaders use subgroups. */
  subgroups: boolean;
  /** Why this is the device, for people to read. */
  reason: string;
}

export interface Progress {
  /** `comparing` comes first for a checkpoint that may hold one table twice. */
  task: "comparing" | "loading";
  /** In bytes. */
  done: number;
  total: number;
}

export interface FetchOptions {
  signal?: AbortSignal;
  /** Keeps what comes from a URL in the browser's Cache Storage, until the file changes. On by default. */
  cache?: boolean;
  /** For every request, such as `Authorization`. */
  headers?: HeadersInit;
  credentials?: RequestCredentials;
}

export interface LoadOptions extends FetchOptions {
  onProgress?: (progress: Progress) => void;
  /** Compresses the tables as they come. This changes the model's answers. */
  compress?: "sfp" | "fp8" | "q8_0" | "q4_0" | "f16" | "bf16";
  /** Never round hidden states, even for a block-quantised table. */
  exact?: boolean;
  /**
   * `auto` screens the head wherever that is measured to be faster. Otherwise this screens it with a sketch that suits these
   * settings, and implies `exact`; `true` suits greedy draws.
   */
  screen?: "auto" | boolean | Sampling;
  sketchBits?: 2 | 3 | 4;
  /** The ids from this one on are padding, and never drawn. With it, the tokenizer's files are not fetched. */
  tokenCount?: number;
  /** With `false`, they are not fetched either, and all rows count as tokens. */
  tokenizer?: boolean;
  /** Tensors to take, whatever the family calls them. */
  embeddingName?: string;
  headName?: string;
  biasName?: string;
}

/** They apply in transformers' order: bias, penalties, mask, temperature, top-k, top-p, min-p. */
export interface Sampling {
  /** 1 by default; 0 is greedy. */
  temperature?: number;
  /** 0 and -1 keep all. */
  topK?: number;
  topP?: number;
  minP?: number;
  /** 0 by default; -1 is a random one. */
  seed?: number | bigint;
  /** By token id. `-Infinity` bans a token. */
  logitBias?: Record<number, number>;
  repetitionPenalty?: number;
  frequencyPenalty?: number;
  presencePenalty?: number;
  /** The latest tokens that the penalties count. By default they count all. */
  penaltyWindow?: number;
}

export type Ids = ArrayLike<number> | ArrayLike<bigint>;

export interface TableInfo {
  tensor: string;
  format: string;
  rows: number;
  width: number;
  bytes: number;
  /** The factor on each row, or on each dot product. */
  scale: number;
}

export interface HeadInfo extends TableInfo {
  bias: boolean;
  softCap: number | null;
  /** The rows that are no padding. */
  tokens: number;
}

export interface ModelInfo {
  family: string | null;
  tied: boolean;
  /** A tied table counts once. */
  bytes: number;
  /** The logits for each state. */
  rows: number;
  width: number;
  embedding: TableInfo | null;
  head: HeadInfo | null;
  /** What was doubtful about the checkpoint. */
  warnings: string[];
}

export interface Placement {
  /** In the GPU's buffers, or in wasm's memory. */
  tier: "device" | "host";
  gpuBytes: number;
  wasmBytes: number;
  /** The part of those that is the sketch. */
  sketchBytes: number;
  /** Null if the head is not screened. */
  sketchBits: number | null;
  /** Why, for people to read. */
  reasons: string[];
}

export interface Candidate {
  id: number;
  logit: number;
  logProb: number;
}

export interface Drawn {
  token: Candidate;
  /** The likeliest tokens, best first, whether or not the filters keep them. */
  best: Candidate[];
}

/** The work of sampling since the tables were last loaded. */
export interface Counters {
  states: number;
  bytesRead: number;
  rowsRescored: number;
  fallbacks: number;
  violations: number;
}

/** An array in a buffer from `Engine.createBuffer`. The offset is in bytes; hidden states and rows may be `f16`. */
export type GpuArray = GPUBuffer | { buffer: GPUBuffer; offset?: number; type?: "f32" | "f16" };
