// @ts-check
// The page's side of compare.mjs: one table in bookend and in onnxruntime-web, checked and then timed in turn.

import { noise, relativeError } from "../test/support/in_page.mjs";

/** @typedef {Uint8Array<ArrayBuffer>} Bytes */
/** @typedef {(hidden: Float32Array) => Promise<ArrayLike<number>>} Project */

const BLOCK = 32;
/** A wrong answer is off by about 1; rounding states to bytes, by about 0.01. */
const WRONG = 0.05;
const CHECKED_ROWS = 64;
/** Long enough for the browser to optimise the wasm that it runs. */
const WARM_UP_MS = 1500;
/** Workers spin for a while after a call, and would take a core from the next entrant. */
const SETTLE_MS = 100;
/** In `TensorProto.DataType`. */
const [FLOAT, UINT8, FLOAT16] = [1, 2, 10];

/** @type {(array: ArrayBufferView<ArrayBuffer>) => Bytes} */
const bytesOf = (array) => new Uint8Array(array.buffer, array.byteOffset, array.byteLength);

/** @type {(value: number) => number[]} */
const varint = (value) => (value < 128 ? [value] : [(value % 128) + 128, ...varint(Math.floor(value / 128))]);

/**
 * A protobuf message, from its fields' numbers and values.
 * @param {...[number, number | string | Bytes | Blob]} fields
 */
function message(...fields) {
  const parts = fields.flatMap(([field, value]) => {
    const body = new Blob(typeof value === "number" ? [] : [value]);
    return [
      Uint8Array.from(
        typeof value === "number"
          ? [...varint(8 * field), ...varint(value)]
          : [...varint(8 * field + 2), ...varint(body.size)],
      ),
      body,
    ];
  });
  return new Blob(parts);
}

/**
 * An ONNX model of one node, from `x` and these constants to `logits`.
 * @param {string} op
 * @param {number} type Of `x` and `logits`.
 * @param {Record<string, number>} attributes
 * @param {[type: number, shape: number[], values: ArrayBufferView<ArrayBuffer>][]} constants
 */
function onnx(op, type, attributes, constants) {
  /** @type {<T>(field: number, values: T[]) => [number, T][]} */
  const each = (field, values) => values.map((value) => [field, value]);
  const domain = op === "MatMulNBits" ? "com.microsoft" : "";
  const integers = Object.entries(attributes).map(([name, value]) => message([1, name], [3, value], [20, 2]));
  const node = message(
    [1, "x"],
    ...each(
      1,
      constants.map((_, at) => `w${at}`),
    ),
    [2, "logits"],
    [4, op],
    ...each(5, integers),
    [7, domain],
  );
  const tensors = constants.map(([type, shape, values], at) =>
    message(...each(1, shape), [2, type], [8, `w${at}`], [9, bytesOf(values)]),
  );
  /** @type {(name: string) => Blob} */
  const port = (name) => message([1, name], [2, message([1, message([1, type])])]);
  const graph = message([1, node], [2, "head"], ...each(5, tensors), [11, port("x")], [12, port("logits")]);
  return message([1, 8], [7, graph], [8, message([2, 17])], [8, message([1, "com.microsoft"], [2, 1])]);
}

/**
 * Each way that onnxruntime has to multiply by a table of a format. It has no BF16, so that takes the float ways.
 * @param {string} format
 * @param {Float32Array<ArrayBuffer>} weights For blocks, they are left as rounded.
 * @param {number} rows
 * @param {number} width
 * @param {any} Halves `Float16Array`, which TypeScript's library here lacks.
 * @returns {Record<string, () => Blob>}
 */
function ways(format, weights, rows, width, Halves) {
  if (/^b?f/.test(format)) {
    const turned = weights.map((_, at) => weights[(at % rows) * width + Math.floor(at / rows)] ?? 0);
    return {
      "MatMul f32": () => onnx("MatMul", FLOAT, {}, [[FLOAT, [width, rows], turned]]),
      "Gemm f32": () => onnx("Gemm", FLOAT, { transB: 1 }, [[FLOAT, [rows, width], weights]]),
      ...(format !== "f32" && {
        "MatMul f16": () => onnx("MatMul", FLOAT16, {}, [[FLOAT16, [width, rows], new Halves(turned)]]),
      }),
    };
  }
  const bits = format.includes("8") ? 8 : 4;
  const [zero, scales, codes] = [
    2 ** (bits - 1),
    new Float32Array(weights.length / BLOCK),
    new Uint8Array((weights.length * bits) / 8),
  ];
  for (const block of scales.keys()) {
    const values = weights.subarray(block * BLOCK, (block + 1) * BLOCK);
    const scale = values.reduce((peak, value) => (Math.abs(value) > Math.abs(peak) ? value : peak)) / -zero;
    scales[block] = scale;
    for (const [column, value] of values.entries()) {
      const at = (block * BLOCK + column) * bits;
      const code = Math.min(Math.round(value / scale) + zero, 2 * zero - 1);
      codes[at >>> 3] = (codes[at >>> 3] ?? 0) | (code << (at % 8));
      values[column] = (code - zero) * scale;
    }
  }
  /** @type {(level: number) => () => Blob} */
  const at = (level) => () =>
    onnx("MatMulNBits", FLOAT, { K: width, N: rows, bits, block_size: BLOCK, accuracy_level: level }, [
      [UINT8, [rows, width / BLOCK, (BLOCK * bits) / 8], codes],
      [FLOAT, [scales.length], scales],
    ]);
  return { "MatMulNBits f32": at(0), "MatMulNBits int8": at(4) };
}

/** @type {(ms: number, call: () => Promise<unknown>) => Promise<void>} */
async function repeat(ms, call) {
  for (const start = performance.now(); performance.now() - start < ms; ) {
    await call();
  }
}

/**
 * The median milliseconds of bookend and of each of onnxruntime's ways, from host input to host result.
 * @param {import("../dist/index.js").Engine} engine
 * @param {{ script: string, format: any, shape: [number, number], batches: number[], rounds: number }} job
 */
export async function race(engine, { script, format, shape: [rows, width], batches, rounds }) {
  const [ort, Halves] = [await import(script), Reflect.get(globalThis, "Float16Array")];
  ort.env.wasm.numThreads = engine.info.threads;
  // Bell-shaped, with a deviation of 0.05 as in real tables, so that one f16 weight in 1,000 is subnormal.
  const draws = noise(3 * rows * width);
  const draw = (/** @type {number} */ at) => draws[at] ?? 0;
  const table = Float32Array.from(
    { length: rows * width },
    (_, at) => 0.05 * (draw(3 * at) + draw(3 * at + 1) + draw(3 * at + 2)),
  );
  const header = new Blob([
    JSON.stringify({ "wte.weight": { dtype: "F32", shape: [rows, width], data_offsets: [0, table.byteLength] } }),
  ]);
  const file = new Blob([BigUint64Array.of(BigInt(header.size)), header, table]);
  const isOnnx = format.startsWith("onnx");
  const loaded = await engine.load(file, { compress: format === "f32" || isOnnx ? undefined : format });
  const weights = new Float32Array(await loaded.embed([...Array(rows).keys()]));
  const peers = ways(format, weights, rows, width, Halves);
  // There both sides read the same file.
  const vocab = isOnnx ? await engine.load(peers["MatMulNBits f32"]?.() ?? "") : loaded;

  /** @type {Record<string, Project>} */
  const entrants = { bookend: (hidden) => vocab.project(hidden) };
  const refused = [];
  for (const [name, model] of Object.entries(peers)) {
    try {
      // It would run on wasm instead, without a word.
      if (name.endsWith("f16") && engine.device && !engine.device.features.has("shader-f16")) {
        throw new Error("the adapter has no shader-f16");
      }
      const executionProviders = [engine.device ? "webgpu" : "wasm"];
      const session = await ort.InferenceSession.create(await model().arrayBuffer(), { executionProviders });
      entrants[name] = async (hidden) => {
        const [type, values] = name.endsWith("f16") ? ["float16", new Halves(hidden)] : ["float32", hidden];
        return (await session.run({ x: new ort.Tensor(type, values, [hidden.length / width, width]) })).logits.data;
      };
    } catch (thrown) {
      refused.push(`${name}: ${thrown}`);
    }
  }

  const medians = [];
  for (const batch of batches) {
    const hidden = noise(batch * width, batch);
    const last = hidden.subarray(-width);
    const expected = Array.from({ length: CHECKED_ROWS }, (_, at) =>
      last.reduce((sum, value, column) => sum + value * (weights[(rows - CHECKED_ROWS + at) * width + column] ?? 0), 0),
    );
    const timed = Object.entries(entrants).map(([name, project]) => ({
      name,
      project,
      times: /** @type {number[]} */ ([]),
    }));
    for (const { project } of timed) {
      await repeat(WARM_UP_MS, () => project(hidden));
    }
    for (let round = 0; round < rounds; round++) {
      for (const { name, project, times } of timed) {
        await repeat(SETTLE_MS, () => project(hidden));
        const start = performance.now();
        const logits = await project(hidden);
        times.push(performance.now() - start);
        if (!(relativeError(Array.prototype.slice.call(logits, -CHECKED_ROWS), expected) < WRONG)) {
          throw new Error(`${name} is wrong on ${format} at batch ${batch}`);
        }
      }
    }
    medians.push(timed.map(({ name, times }) => ({ name, ms: times.sort((a, b) => a - b)[rounds >> 1] ?? 0 })));
  }
  return {
    medians,
    refused,
    device: `${engine.info.name} (${engine.info.kind}), onnxruntime-web ${ort.env.versions.web}`,
  };
}
