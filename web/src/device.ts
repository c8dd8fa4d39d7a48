// Choosing and opening a device, and the buffers on it.

import { type RawBuffer, RawEngine, type RawSlice } from "../wasm/bookend.js";
import { count } from "./arrays.js";
import { ensure, guarded, messageOf, ours } from "./error.js";
import type { EngineInfo, EngineOptions, GpuArray } from "./types.js";

/** `GPUBufferUsage`'s STORAGE, COPY_SRC and COPY_DST. */
const USAGE = 0x80 | 0x04 | 0x08;

function checkRequest(adapter: GPUAdapter, features: GPUFeatureName[], limits: Record<string, number>): void {
  for (const feature of features) {
    ensure(adapter.features.has(feature), `the adapter lacks the feature "${feature}"`, "device");
  }
  checkLimits("the adapter", adapter.limits, limits);
}

function checkLimits(owner: string, offered: GPUSupportedLimits, limits: Record<string, number>): void {
  for (const [name, asked] of Object.entries(limits)) {
    const found: unknown = Reflect.get(offered, name);
    ensure(typeof found === "number", `this browser has no limit "${name}"`);
    ensure(
      name.startsWith("min") ? found <= asked : found >= asked,
      `${owner} has a ${name} of ${found}, and ${asked} was asked for`,
      "device",
    );
  }
}

/** One device's time, which ends if it is lost. */
export class Device {
  readonly gpu: GPUDevice | undefined;
  readonly info: EngineInfo;
  readonly #buffers = new WeakMap<GPUBuffer, RawBuffer>();

  private constructor(
    readonly raw: RawEngine,
    reason: string,
  ) {
    this.gpu = raw.device();
    this.info = { ...JSON.parse(raw.info()), reason };
  }

  static async onCpu(reason: string): Promise<Device> {
    return new Device(await RawEngine.onCpu(), reason);
  }

  static async #onGpu({
    device,
    requiredFeatures = [],
    requiredLimits: limits = {},
    powerPreference,
  }: EngineOptions): Promise<Device> {
    ensure(
      navigator.gpu,
      `this browser has no WebGPU${isSecureContext ? "" : " on a page that is not HTTPS"}`,
      "device",
    );
    const adapter = await navigator.gpu.requestAdapter({ powerPreference });
    ensure(adapter, "this browser has no WebGPU adapter", "device");
    const { vendor, architecture, description, isFallbackAdapter } = adapter.info;
    const name = description || `${vendor} ${architecture}`.trim() || "WebGPU adapter";
    const isSoftware = isFallbackAdapter === true || /swiftshader|llvmpipe|\bwarp\b/i.test(name);
    ensure(
      device === "gpu" || !isSoftware,
      "the only WebGPU adapter is a software one, which is slower than wasm",
      "device",
    );
    const features = [...requiredFeatures];
    checkRequest(adapter, features, limits);
    const request = JSON.stringify({ name, isSoftware, powerPreference, features, limits });
    const opened = new Device(
      await RawEngine.onGpu(request),
      device === "gpu" ? "a GPU was asked for" : "it is the browser's GPU",
    );
    // wgpu passes over a limit that it does not know.
    checkLimits("the device that wgpu opened", opened.gpu?.limits ?? adapter.limits, limits);
    return opened;
  }

  static async open(options: EngineOptions): Promise<Device> {
    if (options.device === "cpu") {
      return Device.onCpu("the CPU was asked for");
    }
    try {
      return await Device.#onGpu(options);
    } catch (thrown) {
      const error = ours(thrown);
      if (options.device === "gpu" || (error as { kind?: string }).kind === "input") {
        throw error;
      }
      return Device.onCpu(`it runs on wasm SIMD128, as ${messageOf(error)}`);
    }
  }

  createBuffer(size: number, label: string): GPUBuffer {
    ensure(this.gpu, `there is no GPU to make a buffer on: ${this.info.reason}`, "device");
    const most = this.gpu.limits.maxBufferSize;
    ensure(
      size > 0 && size % 4 === 0 && size <= most,
      `a buffer's size is ${size}; expected a multiple of 4, up to ${most}`,
    );
    const raw = guarded(() => this.raw.buffer(label, size, USAGE));
    const buffer: GPUBuffer = raw.handle();
    this.#buffers.set(buffer, raw);
    return buffer;
  }

  slice(name: string, array: GpuArray): RawSlice {
    const { buffer, offset = 0, type = "f32" } = array && "buffer" in array ? array : { buffer: array };
    const raw = this.#buffers.get(buffer);
    ensure(raw, `\`${name}\` must be in a buffer from \`createBuffer\`, on the engine's present device`);
    ensure(type === "f32" || type === "f16", `the type of \`${name}\` is ${type}; expected "f32" or "f16"`);
    return raw.slice(count(`the offset of ${name}`, offset), type === "f16");
  }
}
