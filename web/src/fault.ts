// A panic or a trap in the wasm. It leaves calls half done and the memory in doubt, so it ends every engine.

import { BookendError, messageOf } from "./error.js";

const fault = new AbortController();

/** Its reason is the error that every call then gives. */
export const faultSignal = fault.signal;

/** The exports that the browser calls by itself, from promises and the garbage collector. Nobody would hear their error. */
const UNATTENDED = /closure|_free$/;

/** Settles as `waited` does, unless the signal comes first. */
export function until<T>(signal: AbortSignal, waited: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const giveUp = (): void => reject(signal.reason);
    signal.addEventListener("abort", giveUp);
    waited.then(resolve, reject).finally(() => signal.removeEventListener("abort", giveUp));
    if (signal.aborted) {
      giveUp();
    }
  });
}

/** The same exports, but whatever is thrown through one is a fault. The wasm's own errors are returned, not thrown. */
export function watched(exports: WebAssembly.Exports, lastPanic: () => string | undefined): WebAssembly.Exports {
  let isAsking = false;
  const report = (thrown: unknown): void => {
    if (isAsking || faultSignal.aborted) {
      return;
    }
    isAsking = true;
    let cause = `${messageOf(thrown)}; it may have run out of memory`;
    try {
      cause = lastPanic() ?? cause;
    } finally {
      fault.abort(new BookendError("device", `bookend's wasm has failed, and needs a new page or worker: ${cause}`));
    }
  };
  const watch = (name: string, call: CallableFunction) => {
    const isUnattended = UNATTENDED.test(name);
    return (...values: unknown[]): unknown => {
      try {
        if (!faultSignal.aborted) {
          return call(...values);
        }
      } catch (thrown) {
        report(thrown);
      }
      if (!isUnattended) {
        throw faultSignal.reason ?? new Error("the wasm has trapped again");
      }
      // wasm-bindgen reads this as a result with no error.
      return [];
    };
  };
  return Object.fromEntries(
    Object.entries(exports).map(([name, value]) => [name, typeof value === "function" ? watch(name, value) : value]),
  );
}
