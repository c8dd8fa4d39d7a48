// Choosing one of the two builds of the wasm, and starting it. All engines of a page or a worker share it.

import * as plain from "../wasm/bookend.js";
import * as relaxed from "../wasm/relaxed.js";
import { BookendError, messageOf } from "./error.js";
import { faultSignal, watched } from "./fault.js";
import type { WasmOptions } from "./types.js";

export interface Started {
  module: WebAssembly.Module;
  memory: WebAssembly.Memory;
  /** Only the relaxed build's memory can go to other threads. */
  isRelaxed: boolean;
}

/** A module of one function: `i32x4.relaxed_trunc_f32x4_s` of a splat of zero. */
const RELAXED_PROBE = Uint8Array.of(
  ...[0x00, 0x61, 0x73, 0x6d, 1, 0, 0, 0],
  ...[1, 5, 1, 0x60, 0, 1, 0x7b],
  ...[3, 2, 1, 0],
  ...[10, 11, 1, 9, 0, 0x41, 0, 0xfd, 0x11, 0xfd, 0x81, 0x02, 0x0b],
);

/** The bindings of the build in use, once `startWasm` is done. */
export let wasm: typeof plain = plain;

let started: Promise<Started> | undefined;

async function start(build: typeof plain, location: WasmOptions["wasm"]): Promise<Started> {
  build.hooks.watch = (exports) => watched(exports, build.lastPanic);
  const { memory } = await build.default({ module_or_path: location } as Parameters<typeof build.default>[0]);
  build.keepPanics();
  wasm = build;
  return { module: build.compiledModule(), memory, isRelaxed: build !== plain };
}

async function startBest(options: WasmOptions): Promise<Started> {
  // An app that says where one is may serve no other.
  const isServed = options.relaxedWasm !== undefined || options.wasm === undefined;
  if (!isServed || !WebAssembly.validate(RELAXED_PROBE)) {
    return start(plain, options.wasm);
  }
  // A phone may refuse the 4 GiB of addresses that a shared memory reserves.
  return start(relaxed as unknown as typeof plain, options.relaxedWasm).catch(() => start(plain, options.wasm));
}

/** Starts the wasm once. A failure to load it is tried again. */
export async function startWasm(options: WasmOptions = {}): Promise<Started> {
  faultSignal.throwIfAborted();
  started ??= startBest(options).catch((thrown: unknown) => {
    started = undefined;
    throw new BookendError("io", `bookend's wasm, which needs SIMD128, did not load: ${messageOf(thrown)}`);
  });
  return started;
}
