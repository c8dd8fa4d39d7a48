// @ts-check
// SmolLM2's stock graph, whole in onnxruntime-web, and its layers with bookend's ends. It runs in a page.

const [KV_HEADS, HEAD_SIZE] = [3, 64];

/** @typedef {(prompt: number[], count: number) => AsyncIterable<number>} Greedy */

/** @type {(folder: string) => object} */
const withData = (folder) => ({ externalData: [{ path: "model.onnx.data", data: `${folder}model.onnx.data` }] });

/** @type {(ort: any, folder: string) => Promise<Greedy>} */
export async function openStock(ort, folder) {
  const session = await ort.InferenceSession.create(`${folder}stock/model.onnx`, withData(`${folder}stock/`));
  /** @type {string[]} */
  const names = session.inputNames.filter((/** @type {string} */ name) => name.startsWith("past"));
  return async function* (prompt, count) {
    const empty = new ort.Tensor("float32", new Float32Array(), [1, KV_HEADS, 0, HEAD_SIZE]);
    let [cache, ids] = [Object.fromEntries(names.map((name) => [name, empty])), prompt];
    for (let all = prompt.length; all < prompt.length + count; all++) {
      const outputs = await session.run({
        ...cache,
        input_ids: new ort.Tensor("int64", BigInt64Array.from(ids, BigInt), [1, ids.length]),
        attention_mask: new ort.Tensor("int64", new BigInt64Array(all).fill(1n), [1, all]),
      });
      /** @type {Float32Array} */
      const logits = outputs.logits.data.subarray(-outputs.logits.dims[2]);
      let best = 0;
      for (let id = 1; id < logits.length; id++) {
        best = (logits[id] ?? 0) > (logits[best] ?? 0) ? id : best;
      }
      cache = Object.fromEntries(names.map((name) => [name, outputs[name.replace("past_key_values", "present")]]));
      ids = [best];
      yield best;
    }
  };
}

/** @type {(ort: any, folder: string, options: object) => Promise<import("../dist/onnx.js").Model>} */
export async function openOurs(ort, folder, options) {
  const { openModel } = await import("../dist/onnx.js");
  const layers = { layers: `${folder}layers/model.onnx`, session: withData(`${folder}layers/`), headSize: HEAD_SIZE };
  return openModel(ort, { ...layers, tables: `${folder}stock/model.onnx`, load: { tokenizer: false }, ...options });
}
