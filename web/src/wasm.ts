import init from "../wasm/bookend.js";
import { BookendError, messageOf } from "./error.js";
import type { EngineOptions } from "./types.js";

let started: Promise<WebAssembly.Memory> | undefined;

/** Starts the wasm once. A failure is tried again. */
export function startWasm(wasm?: EngineOptions["wasm"]): Promise<WebAssembly.Memory> {
  started ??= init(wasm === undefined ? undefined : { module_or_path: wasm }).then(
    ({ memory }) => memory,
    (thrown: unknown) => {
      started = undefined;
      throw new BookendError("io", `bookend's wasm, which needs SIMD128, did not load: ${messageOf(thrown)}`);
    },
  );
  return started;
}
