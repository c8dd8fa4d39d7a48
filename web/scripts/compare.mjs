// @ts-check
// Times the projection against onnxruntime-web in one browser, and prints Markdown. Build first.

import { parseArgs } from "node:util";
import { Browser } from "../test/support/browser.mjs";

const { values: args } = parseArgs({
  options: {
    backend: { type: "string", default: "wasm,webgpu" },
    format: { type: "string", default: "f32,bf16,f16,q8_0,q4_0,onnx8,onnx4" },
    shape: { type: "string", default: "49152x576" },
    batch: { type: "string", default: "1,8" },
    threads: { type: "string", default: "1" },
    plain: { type: "boolean", default: false },
    firefox: { type: "boolean", default: false },
    rounds: { type: "string", default: "9" },
  },
});
const batches = args.batch.split(",").map(Number);

console.log("| Backend | Format | Batch | bookend ms | onnxruntime ms | Its fastest way |\n|---|---|---|---|---|---|");
for (const backend of args.backend.split(",")) {
  const setup = { threads: Number(args.threads), isPlain: args.plain, isFirefox: args.firefox };
  const browser = await Browser.start({ webgpu: backend === "webgpu", ...setup });
  const script = `${browser.web}node_modules/onnxruntime-web/dist/ort.${backend}.min.mjs`;
  for (const format of args.format.split(",")) {
    const job = { script, format, shape: args.shape.split("x").map(Number), batches, rounds: Number(args.rounds) };
    const inPage = `import("${browser.web}scripts/race.mjs").then(({ race }) => race(engine, ${JSON.stringify(job)}))`;
    /** @type {Awaited<ReturnType<typeof import("./race.mjs").race>>} */
    const { medians, refused, device } = await browser.run(inPage);
    console.error(device, ...refused);
    for (const [at, [ours, ...theirs]] of medians.entries()) {
      const [best] = theirs.sort((a, b) => a.ms - b.ms);
      const peer =
        ours && best ? `${best.ms.toFixed(1)} (${(best.ms / ours.ms).toFixed(2)}x) | ${best.name}` : " | none runs";
      console.log(`| ${backend} | ${format} | ${batches[at]} | ${ours?.ms.toFixed(1)} | ${peer} |`);
    }
  }
  await browser.stop();
}
