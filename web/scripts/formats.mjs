// @ts-check
// Times wasm's projection in each tuned format, all in turn, and prints Markdown. Build first.

import { parseArgs } from "node:util";
import { Browser } from "../test/support/browser.mjs";

const { values: args } = parseArgs({
  options: {
    shape: { type: "string", default: "49152x576" },
    threads: { type: "string", default: "1" },
    plain: { type: "boolean", default: false },
    firefox: { type: "boolean", default: false },
  },
});

/** @param {[web: string, rows: number, width: number]} job */
async function inPage([web, rows, width]) {
  /** @type {import("../dist/index.js").Engine} */
  const engine = Reflect.get(globalThis, "engine");
  /** @type {typeof import("../test/support/in_page.mjs")} */
  const { noise } = await import(`${web}test/support/in_page.mjs`);
  /** @type {[format: import("../dist/index.js").Format, bytes: number, weights: number][]} */
  const blocks = [
    ["f32", 4, 1],
    ["bf16", 2, 1],
    ["f16", 2, 1],
    ["q8_0", 34, 32],
    ["mlx8", 32, 32],
    ["q6_k", 210, 256],
    ["q5_k", 176, 256],
    ["q4_k", 144, 256],
    ["q4_0", 18, 32],
    ["mlx4", 16, 32],
  ];
  // Every 16-bit float in these bytes is small and normal, whatever the format takes for one.
  /** @type {(length: number) => Uint16Array<ArrayBuffer>} */
  const halves = (length) => Uint16Array.from(noise(length), (value) => 0x2400 + 0x3ff * value);
  const factors = /** @type {const} */ ({ bytes: halves((rows * width) / 32), format: "f16", rows, width: width / 32 });
  const entrants = [];
  for (const [format, bytes, weights] of blocks.filter(([, , weights]) => width % weights === 0)) {
    const head = { bytes: halves((rows * width * bytes) / weights / 2), format, rows, width };
    /** @type {[number, number]} */
    const block = [1, 32];
    const scales = format.startsWith("mlx") ? { factors, offsets: factors, block } : {};
    entrants.push({ format, vocab: await engine.loadTables({ head: { ...head, ...scales } }) });
  }
  const lines = [["Batch", ...entrants.map(({ format }) => format)]];
  for (const batch of [1, 8]) {
    const [hidden, logits] = [noise(batch * width), new Float32Array(batch * rows)];
    const timed = entrants.map(({ vocab }) => ({ vocab, ms: /** @type {number[]} */ ([]) }));
    for (let round = 0; round < 61; round++) {
      for (const { vocab, ms } of timed) {
        const start = performance.now();
        await vocab.project(hidden, logits);
        ms.push(performance.now() - start);
      }
    }
    lines.push([String(batch), ...timed.map(({ ms }) => (ms.sort((a, b) => a - b)[30] ?? 0).toFixed(1))]);
  }
  return lines;
}

const browser = await Browser.start({ threads: Number(args.threads), isPlain: args.plain, isFirefox: args.firefox });
for (const cells of await browser.run(inPage, [browser.web, ...args.shape.split("x").map(Number)])) {
  console.log(`| ${cells.join(" | ")} |`);
}
await browser.stop();
