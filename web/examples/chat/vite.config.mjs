import { FOLDER } from "./export.mjs";

export default {
  publicDir: FOLDER,
  // These two headers let wasm use threads.
  server: { headers: { "Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp" } },
  // onnxruntime finds its wasm beside its own script. Listing the tokenizer saves a reload when the worker first asks for it.
  optimizeDeps: { exclude: ["onnxruntime-web"], include: ["@huggingface/tokenizers"] },
};
