// Lending a `GPUDevice` and its buffers to wgpu, which can adopt neither.
//
// wgpu asks an adapter for its device, and the device for its buffers. So it gets stand-ins that answer with ours.
// scripts/patches.mjs points its one reading of `navigator.gpu` at `hooks.gpu`: no global and no object of the app's is changed.

import type { RawBuffer, RawEngine } from "../wasm/bookend.js";
import { wasm } from "./wasm.js";

export class Lease {
  /** The answer to wgpu's next request for a buffer. */
  #lent: GPUBuffer | undefined;
  /** The buffers that wgpu has really made. */
  readonly #made = new Set<WeakRef<GPUBuffer>>();
  readonly #collected = new FinalizationRegistry<WeakRef<GPUBuffer>>((made) => this.#made.delete(made));

  constructor(readonly device: GPUDevice) {}

  #createBuffer = (descriptor: GPUBufferDescriptor): GPUBuffer => {
    if (this.#lent) {
      return this.#lent;
    }
    const buffer = this.device.createBuffer(descriptor);
    const made = new WeakRef(buffer);
    this.#made.add(made);
    this.#collected.register(buffer, made);
    return buffer;
  };

  openEngine(name: string, isSoftware: boolean): Promise<RawEngine> {
    const { device } = this;
    const get = (_: object, member: string | symbol): unknown => {
      const value: unknown = Reflect.get(device, member);
      return member === "createBuffer" ? this.#createBuffer : typeof value === "function" ? value.bind(device) : value;
    };
    const adapter = { requestDevice: async () => new Proxy({}, { get }) };
    wasm.hooks.gpu = { requestAdapter: async () => adapter };
    try {
      return wasm.RawEngine.onGpu(name, isSoftware);
    } finally {
      wasm.hooks.gpu = undefined;
    }
  }

  lend(engine: RawEngine, buffer: GPUBuffer): RawBuffer {
    this.#lent = buffer;
    try {
      return engine.buffer(buffer.size);
    } finally {
      this.#lent = undefined;
    }
  }

  /** Frees all that wgpu has made, and leaves the device working. */
  end(): void {
    for (const made of this.#made) {
      made.deref()?.destroy();
    }
    this.#made.clear();
  }
}
