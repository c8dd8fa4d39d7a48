// SmolLM2 with its layers in onnxruntime-web and its ends here: `bookend/onnx`, and the example over it.

import assert from "node:assert/strict";
import { statSync } from "node:fs";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { createServer } from "vite";
import { exportModel, FOLDER } from "../examples/chat/export.mjs";
import { Browser, WEB } from "./support/browser.mjs";

/** "Once upon a time". */
const PROMPT = [6403, 1980, 253, 655];
/** The 4-bit codes and their f32 scales. */
const TABLE_BYTES = 49152 * (576 / 2 + 18 * 4);

let browser;
let expected;
before(async () => {
  exportModel();
  browser = await Browser.start({ webgpu: true, threads: 2 });
  expected = await withRuntime("wasm", ({ prompt, folder }) =>
    openStock(ort, folder).then((stock) => Array.fromAsync(stock(prompt, 16))),
  );
});
after(() => browser.stop());

/** Runs a function on a page with a build of `ort`, and what scripts/stock.mjs exports. */
function withRuntime(build, inPage, mount = browser.server.mount(FOLDER)) {
  return browser.withEngine(async (page) => {
    await page.evaluate(async (build) => {
      const ort = await import(`../../node_modules/onnxruntime-web/dist/ort.${build}.min.mjs`);
      Object.assign(globalThis, await import("../../scripts/stock.mjs"), { ort, greedy: { temperature: 0 } });
      ort.env.logLevel = "error";
    }, build);
    return page.evaluate(inPage, { prompt: PROMPT, folder: mount.url });
  });
}

test("on wasm, its greedy tokens are the stock graph's, and of that graph only the tables are fetched", async () => {
  const mount = browser.server.mount(FOLDER);
  const found = await withRuntime(
    "wasm",
    async ({ prompt, folder }) => {
      const model = await openOurs(ort, folder, { device: "cpu" });
      const generate = (ids, options) => Array.fromAsync(model.generate(ids, { sampling: greedy, ...options }));
      const first = await generate(prompt, { maxTokens: 8 });
      // This goes on from the cache, and the next must start again.
      const second = await generate([...prompt, ...first], { maxTokens: 8 });
      const stopped = await generate(prompt, { stop: [first[2]] });
      const stopper = new AbortController();
      setTimeout(() => stopper.abort(new Error("enough")));
      const ends = [
        await failure(() => generate(prompt, { signal: stopper.signal })),
        await failure(() => generate([49152])),
      ];
      const unfinished = failure(() => generate(prompt));
      await model.dispose();
      return { tokens: [...first, ...second], stopped, ends: [...ends, await unfinished], facts: model.vocab.model };
    },
    mount,
  );
  assert.ok(new Set(expected).size > 8);
  assert.deepEqual([found.tokens, found.stopped, found.facts.tied], [expected, expected.slice(0, 2), true]);
  assert.match(found.ends.join("\n"), /enough\n.*\(input\).*id 49152.*\n.*\(input\).*disposed/);
  const files = ["layers/model.onnx", "layers/model.onnx.data", "stock/model.onnx"];
  const needed = files.reduce((sum, name) => sum + statSync(join(FOLDER, name)).size, TABLE_BYTES);
  assert.ok(mount.sent >= needed && mount.sent <= needed + (128 << 10), `${mount.sent} bytes for ${needed}`);
});

test("on onnxruntime's device they are too, and only each token is read back", async () => {
  const found = await withRuntime("webgpu", async ({ prompt, folder }) => {
    const model = await openOurs(ort, folder, { device: "gpu" });
    const [map, read] = [GPUBuffer.prototype.mapAsync, []];
    GPUBuffer.prototype.mapAsync = function (...values) {
      read.push(this.size);
      return map.apply(this, values);
    };
    const tokens = await Array.fromAsync(model.generate(prompt, { sampling: greedy, maxTokens: 4 }));
    const isShared = model.engine.device === (await ort.env.webgpu.device);
    await model.dispose();
    return { tokens, read, isShared };
  });
  assert.deepEqual(found, { tokens: expected.slice(0, 4), read: [4, 4, 4, 4], isShared: true });
});

test("a graph that still has its ends, or a head size that is not given, is named", async () => {
  const refusals = await withRuntime("wasm", async ({ folder }) => {
    const session = { externalData: [{ path: "model.onnx.data", data: `${folder}stock/model.onnx.data` }] };
    return [
      await failure(() => openOurs(ort, folder, { device: "cpu", layers: `${folder}stock/model.onnx`, session })),
      await failure(() => openOurs(ort, folder, { device: "cpu", headSize: undefined })),
      await failure(() => openOurs(ort, folder, { device: "cpu", tables: `${folder}layers/model.onnx` })),
    ];
  });
  assert.match(
    refusals.join("\n"),
    /\(model\).*exclude_embeds.*\n.*\(input\).*headSize.*\n.*\(unsupported\).*no embedding/,
  );
});

test("the example streams an answer, shows its speed, stops, and goes on", async (t) => {
  const root = join(WEB, "examples/chat");
  const server = await (await createServer({ root, logLevel: "error", server: { host: "127.0.0.1" } })).listen();
  t.after(() => server.close());
  await browser.visit(server.resolvedUrls.local[0], async (page) => {
    const ask = async (text) => {
      await page.fill("#say", text);
      await page.click("#send");
    };
    await page.fill("#temperature", "0");
    await ask("What is the capital of France? <b>");
    await page.waitForFunction(
      () => /Paris/.test(document.querySelector(".model").textContent) || document.querySelector("#error").textContent,
    );
    await page.waitForSelector("#send:enabled");
    await ask("Tell a long story.");
    await page.waitForFunction(() => /^[\d.]+ tokens a second$/.test(document.querySelector("#speed").textContent));
    await page.click("#stop");
    await page.waitForSelector("#send:enabled");
    const [question, answer, , story] = await page.locator("#turns p").allTextContents();
    assert.deepEqual([question, await page.textContent("#error")], ["What is the capital of France? <b>", ""]);
    assert.match(answer, /Paris/);
    assert.ok(story.length > 0 && story.length < 200, story);
    assert.match(await page.textContent("#device"), /wasm, on \d+ thread/);
  });
});
