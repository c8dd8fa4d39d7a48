import { checkKeys } from "./arrays.js";
import { Device } from "./device.js";
import { ensure } from "./error.js";
import { Sampler } from "./sampler.js";
import { Session } from "./session.js";
import { Tables } from "./tables.js";
import type { EngineInfo, EngineOptions, LoadOptions, ModelSource, Sampling } from "./types.js";
import { Vocabulary } from "./vocabulary.js";
import { startWasm } from "./wasm.js";

/** Picks a device and opens it. `info` says which, and why. */
export async function createEngine(options: EngineOptions = {}): Promise<Engine> {
  checkKeys(options, "device requiredFeatures requiredLimits powerPreference onRecovered wasm");
  const { device = "auto" } = options;
  ensure(["auto", "gpu", "cpu"].includes(device), `the device is "${device}"; expected "auto", "gpu" or "cpu"`);
  // Recovery reads them again.
  const kept = { ...options, requiredFeatures: [...(options.requiredFeatures ?? [])] };
  const memory = await startWasm(options.wasm);
  return new Engine(new Session(await Device.open(kept), kept), memory);
}

/** A device to run on. If it is lost, the engine opens another, and loads each vocabulary's source again. */
export class Engine {
  readonly #session: Session;
  readonly #memory: WebAssembly.Memory;

  /** @internal */
  constructor(session: Session, memory: WebAssembly.Memory) {
    this.#session = session;
    this.#memory = memory;
  }

  get info(): EngineInfo {
    return this.#session.device.info;
  }

  /** For the app's own shaders. Undefined on the CPU, and another one after a recovery. */
  get device(): GPUDevice | undefined {
    return this.#session.device.gpu;
  }

  /** The size of wasm's memory, which all engines share and which never shrinks. */
  get wasmBytes(): number {
    return this.#memory.buffer.byteLength;
  }

  /** Reads a model's headers, and then only its two tables. The source is kept, in case the device is lost. */
  async load(source: ModelSource, options: LoadOptions = {}): Promise<Vocabulary> {
    return new Vocabulary(await Tables.load(this.#session, source, options));
  }

  /** Starts a sequence. The default draws from the model's own distribution, with seed 0. */
  createSampler(sampling: Sampling = {}): Sampler {
    return new Sampler(sampling);
  }

  /** A buffer with STORAGE, COPY_SRC and COPY_DST usage. The `submit` calls take only these, and the app destroys them. */
  createBuffer(size: number, label = ""): GPUBuffer {
    this.#session.checkReady();
    return this.#session.device.createBuffer(size, label);
  }

  /** Frees every vocabulary and destroys the device, once the calls so far are done. Loads are cancelled. */
  dispose(): Promise<void> {
    return this.#session.dispose();
  }
}
