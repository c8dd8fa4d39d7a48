// Choosing and opening a device, or adopting the app's.

import type { RawEngine } from "../wasm/bookend.js";
import { Buffers } from "./buffers.js";
import { BookendError, ensure, guarded, messageOf, ours } from "./error.js";
import { startThreads } from "./helpers.js";
import { Lease } from "./lease.js";
import type { EngineInfo, EngineOptions } from "./types.js";
import { wasm } from "./wasm.js";

const WANTED_FEATURES: GPUFeatureName[] = ["subgroups", "shader-f16"];

function checkOffer(owner: string, offer: GPUAdapter | GPUDevice, options: EngineOptions): void {
  for (const feature of options.requiredFeatures ?? []) {
    ensure(offer.features.has(feature), `${owner} lacks the feature "${feature}"`, "device");
  }
  for (const [name, asked] of Object.entries(options.requiredLimits ?? {})) {
    const found: unknown = Reflect.get(offer.limits, name);
    ensure(typeof found === "number", `this browser has no limit "${name}"`);
    ensure(
      name.startsWith("min") ? found <= asked : found >= asked,
      `${owner} has a ${name} of ${found}, and ${asked} was asked for`,
      "device",
    );
  }
}

function describe(info: Partial<GPUAdapterInfo> = {}): { name: string; isSoftware: boolean } {
  const { vendor = "", architecture = "", description, isFallbackAdapter } = info;
  const name = description || `${vendor} ${architecture}`.trim() || "WebGPU adapter";
  return { name, isSoftware: isFallbackAdapter === true || /swiftshader|llvmpipe|\bwarp\b/i.test(name) };
}

/** The browser's adapter. One that runs shaders on the CPU counts only if a GPU `isAskedFor`. */
export async function requestAdapter(isAskedFor: boolean, powerPreference?: GPUPowerPreference): Promise<GPUAdapter> {
  const where = globalThis.isSecureContext === false ? " on a page that is not HTTPS" : "";
  ensure(globalThis.navigator?.gpu, `this browser has no WebGPU${where}`, "device");
  const adapter = await navigator.gpu.requestAdapter({ powerPreference });
  ensure(adapter, "this browser has no WebGPU adapter", "device");
  const refusal = "the only WebGPU adapter is a software one, which is slower than wasm";
  ensure(isAskedFor || !describe(adapter.info).isSoftware, refusal, "device");
  return adapter;
}

/** One device's time, which ends if it is lost. */
export class Device {
  readonly info: EngineInfo;
  readonly buffers: Buffers | undefined;
  #isClosed = false;

  private constructor(
    readonly raw: RawEngine,
    reason: string,
    private readonly lease?: Lease,
    /** Whether it is the app's, and so is neither destroyed nor replaced. */
    readonly isAdopted = false,
  ) {
    this.info = JSON.parse(raw.info(reason));
    this.buffers = lease && new Buffers(raw, lease);
  }

  get gpu(): GPUDevice | undefined {
    return this.lease?.device;
  }

  static async onCpu(reason: string, asked?: number): Promise<Device> {
    const { threads, lack } = await startThreads(asked);
    const raw = guarded(() => wasm.RawEngine.onCpu(threads));
    return new Device(
      raw,
      lack ? `${reason}; it has ${threads > 1 ? "fewer threads" : "one thread"}, as ${lack}` : reason,
    );
  }

  static async #around(gpu: GPUDevice, info: GPUAdapterInfo, reason: string, isAdopted: boolean): Promise<Device> {
    const [lease, { name, isSoftware }] = [new Lease(gpu), describe(info)];
    try {
      return new Device(await lease.openEngine(name, isSoftware), reason, lease, isAdopted);
    } catch (thrown) {
      isAdopted ? lease.end() : gpu.destroy();
      throw ours(thrown);
    }
  }

  static async #onGpu(options: EngineOptions): Promise<Device> {
    const adapter = await requestAdapter(options.device === "gpu", options.powerPreference);
    checkOffer("the adapter", adapter, options);
    const offered = WANTED_FEATURES.filter((feature) => adapter.features.has(feature));
    const requiredFeatures = [...offered, ...(options.requiredFeatures ?? [])];
    const gpu = await adapter
      .requestDevice({ label: "bookend", requiredFeatures, requiredLimits: options.requiredLimits })
      .catch((thrown: unknown) => {
        throw new BookendError("device", `could not open ${describe(adapter.info).name}: ${messageOf(thrown)}`);
      });
    const reason = options.device === "gpu" ? "a GPU was asked for" : "it is the browser's GPU";
    return Device.#around(gpu, adapter.info, reason, false);
  }

  static async open(options: EngineOptions): Promise<Device> {
    const { device, threads } = options;
    if (typeof device === "object") {
      checkOffer("the app's device", device, options);
      return Device.#around(device, device.adapterInfo, "it is the app's own device", true);
    }
    if (device === "cpu") {
      return Device.onCpu("the CPU was asked for", threads);
    }
    try {
      return await Device.#onGpu(options);
    } catch (error) {
      if (device === "gpu" || (error as { kind?: string }).kind === "input") {
        throw error;
      }
      return Device.onCpu(`it runs on wasm SIMD128, as ${messageOf(error)}`, threads);
    }
  }

  /** On the CPU, what it has loaded goes on working. */
  close(): void {
    if (!this.#isClosed) {
      this.#isClosed = true;
      this.raw.free();
      this.buffers?.close();
      this.isAdopted ? this.lease?.end() : this.gpu?.destroy();
    }
  }
}
