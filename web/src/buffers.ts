// The app's buffers on a device, and reading tokens back from there.

import type { RawBuffer, RawEngine, RawSlice } from "../wasm/bookend.js";
import { count } from "./arrays.js";
import { BookendError, ensure, messageOf } from "./error.js";
import type { Lease } from "./lease.js";
import type { GpuArray } from "./types.js";

/** Of `GPUBufferUsage`. */
const [MAP_READ, COPY_SRC, COPY_DST, STORAGE] = [0x01, 0x04, 0x08, 0x80];

/** The device of each buffer from `createBuffer`. A buffer does not tell. */
const homes = new WeakMap<GPUBuffer, GPUDevice>();

export type Slicer = (name: string, array: GpuArray) => RawSlice;

function isBuffer(value: unknown): value is GPUBuffer {
  return typeof value === "object" && value !== null && "mapState" in value;
}

export function isOnGpu(value: unknown): value is GpuArray {
  return isBuffer(value) || isBuffer((value as { buffer?: unknown } | undefined)?.buffer);
}

export class Buffers {
  /** Those that tokens come back through. */
  #way: { tokens: GPUBuffer; copy: GPUBuffer } | undefined;

  constructor(
    private readonly engine: RawEngine,
    private readonly lease: Lease,
  ) {}

  create(size: number, label: string): GPUBuffer {
    const { device } = this.lease;
    const most = device.limits.maxBufferSize;
    ensure(
      size > 0 && size % 4 === 0 && size <= most,
      `a buffer's size is ${size}; expected a multiple of 4, up to ${most}`,
    );
    const buffer = device.createBuffer({ label, size, usage: STORAGE | COPY_SRC | COPY_DST });
    homes.set(buffer, device);
    return buffer;
  }

  /** Lends buffers to the wasm for one call only, so that it keeps none alive. */
  lending(call: (slice: Slicer) => void): void {
    const [lent, slices] = [new Map<GPUBuffer, RawBuffer>(), [] as RawSlice[]];
    const slice: Slicer = (name, array) => {
      ensure(isOnGpu(array), `\`${name}\` must be a GPUBuffer, or { buffer, offset, type }`);
      const { buffer, offset = 0, type = "f32" } = isBuffer(array) ? { buffer: array } : array;
      const { device } = this.lease;
      ensure(
        (homes.get(buffer) ?? device) === device,
        `\`${name}\` must be in a buffer of the engine's present device`,
      );
      ensure(buffer.usage & STORAGE, `the buffer of \`${name}\` lacks STORAGE usage`);
      ensure(buffer.mapState === "unmapped", `the buffer of \`${name}\` is mapped`);
      ensure(type === "f32" || type === "f16", `the type of \`${name}\` is ${type}; expected "f32" or "f16"`);
      const raw = lent.get(buffer) ?? this.lease.lend(this.engine, buffer);
      lent.set(buffer, raw);
      const made = raw.slice(count(`the offset of ${name}`, offset), type === "f16");
      slices.push(made);
      return made;
    };
    try {
      call(slice);
    } finally {
      for (const raw of [...slices, ...lent.values()]) {
        raw.free();
      }
    }
  }

  /**
   * Reads back the `length` ids that `submit` writes to a buffer, and then has `check` say that it ran. One such
   * call runs at a time.
   */
  async readIds(length: number, submit: (tokens: GPUBuffer) => void, check: () => void): Promise<Uint32Array> {
    const [{ device }, size] = [this.lease, 4 * length];
    if (!this.#way || this.#way.tokens.size < size) {
      this.close();
      const copy = device.createBuffer({ label: "tokens read back", size, usage: MAP_READ | COPY_DST });
      this.#way = { tokens: this.create(size, "tokens"), copy };
    }
    const { tokens, copy } = this.#way;
    let refusal: Promise<GPUError | null>;
    device.pushErrorScope("validation");
    try {
      submit(tokens);
      const encoder = device.createCommandEncoder();
      encoder.copyBufferToBuffer(tokens, 0, copy, 0, size);
      device.queue.submit([encoder.finish()]);
    } finally {
      refusal = device.popErrorScope().catch(() => null);
    }
    await copy.mapAsync(MAP_READ, 0, size).catch((thrown: unknown) => {
      throw new BookendError("device", `the tokens could not be read back: ${messageOf(thrown)}`);
    });
    const ids = new Uint32Array(copy.getMappedRange(0, size).slice(0));
    copy.unmap();
    const error = await refusal;
    try {
      check();
    } finally {
      // A call that was refused did not run either, and this names the cause.
      ensure(!error, `the device refused the call; a buffer may be destroyed, or another device's: ${error?.message}`);
    }
    return ids;
  }

  close(): void {
    this.#way?.tokens.destroy();
    this.#way?.copy.destroy();
    this.#way = undefined;
  }
}
