// A worker that helps with the wasm's tasks, as src/web/workers.rs says.

import { giveUp, help, initSync } from "../wasm/relaxed.js";

export interface Job {
  module: WebAssembly.Module;
  memory: WebAssembly.Memory;
}

/** As much as the first thread has, since they run the same kernels. */
const STACK_BYTES = 1 << 20;

addEventListener("message", ({ data }: MessageEvent<Job>) => {
  initSync({ ...data, thread_stack_size: STACK_BYTES });
  postMessage("started");
  try {
    help();
  } finally {
    giveUp();
  }
});
