// @ts-check
// Times SmolLM2's greedy tokens on wasm, from the stock graph and with bookend's ends, a token of each in turn. Build first.

import { parseArgs } from "node:util";
import { exportModel, FOLDER } from "../examples/chat/export.mjs";
import { Browser } from "../test/support/browser.mjs";

const { values: args } = parseArgs({
  options: { threads: { type: "string", default: "1" }, tokens: { type: "string", default: "40" } },
});

/** @param {{ web: string, folders: string[], threads: number, count: number }} job */
async function inPage({ web, folders, threads, count }) {
  const ort = await import(`${web}node_modules/onnxruntime-web/dist/ort.wasm.min.mjs`);
  /** @type {typeof import("./stock.mjs")} */
  const { openStock, openOurs } = await import(`${web}scripts/stock.mjs`);
  ort.env.wasm.numThreads = threads;
  const [stock, ours] = [
    await openStock(ort, folders[0] ?? ""),
    await openOurs(ort, folders[1] ?? "", { device: "cpu", threads }),
  ];
  // "Once upon a time"
  const prompt = [6403, 1980, 253, 655];
  const texts = [stock(prompt, count), ours.generate(prompt, { sampling: { temperature: 0 }, maxTokens: count })];
  const runs = texts.map((text) => ({ tokens: text[Symbol.asyncIterator](), ms: /** @type {number[]} */ ([]) }));
  for (let step = 0; step < count; step++) {
    const drawn = new Set();
    for (const { tokens, ms } of runs) {
      const start = performance.now();
      drawn.add((await tokens.next()).value);
      ms.push(performance.now() - start);
    }
    if (drawn.size > 1) {
      throw new Error(`the two part at token ${step}`);
    }
  }
  return runs.map(({ ms }) => 1000 / (ms.slice(1).sort((a, b) => a - b)[count >> 1] ?? 0));
}

exportModel();
const browser = await Browser.start({ threads: Number(args.threads) });
const mounts = [browser.server.mount(FOLDER), browser.server.mount(FOLDER)];
const job = {
  web: browser.web,
  folders: mounts.map(({ url }) => url),
  threads: Number(args.threads),
  count: Number(args.tokens),
};
const [stock, ours] = await browser.run(inPage, job);
await browser.stop();
console.log(`Stock: ${stock.toFixed(2)} tokens a second, from ${mounts[0]?.sent} bytes of model.`);
console.log(`With bookend: ${ours.toFixed(2)} (${(ours / stock).toFixed(2)}x), from ${mounts[1]?.sent}.`);
