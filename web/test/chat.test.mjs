// A model with its layers in onnxruntime-web and its ends here: `bookend/onnx`, and the example over it.

import assert from "node:assert/strict";
import { readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { after, before, describe, test } from "node:test";
import { createServer } from "vite";
import { exportModel, FOLDER } from "../examples/chat/export.mjs";
import { Browser, WEB } from "./support/browser.mjs";
import { inMemory } from "./support/server.mjs";

const TINY = join(WEB, "test/fixtures/chat");
const tiny = JSON.parse(readFileSync(join(TINY, "expected.json")));
const exactly = (text) => new RegExp(`^${text.replace(/\W/g, "\\$&")}$`);

/** `answer` and `story` match the replies to the example's two questions, the second cut off after two tokens. */
const MODELS = {
  "a tiny model": {
    ...tiny,
    path: TINY,
    rows: 99,
    width: 64,
    answer: exactly(tiny.answer),
    story: exactly(tiny.story),
  },
  SmolLM2: {
    skip: !process.env.BOOKEND_REAL_ONNX && "exporting it needs PyTorch; set BOOKEND_REAL_ONNX=1",
    prepare: exportModel,
    // "Once upon a time".
    prompt: [6403, 1980, 253, 655],
    path: FOLDER,
    rows: 49152,
    width: 576,
    answer: /Paris/,
    story: /^.{2,30}$/s,
  },
};

/** Runs in the example's worker. After a reply's second token, the next step waits for the Stop button. */
function holdAfterTwoTokens() {
  const stopped = new Promise((resolve) => addEventListener("message", ({ data }) => data === "stop" && resolve()));
  const [report, send] = [postMessage, MessagePort.prototype.postMessage];
  globalThis.postMessage = (message) => {
    report(message);
    if (message.tokensPerSecond) {
      // Each step of `generate` starts with a message to itself.
      MessagePort.prototype.postMessage = function (value) {
        stopped.then(() => send.call(this, value));
      };
    }
  };
}

for (const [name, { skip, prepare, prompt, tokens, path, rows, width, answer, story }] of Object.entries(MODELS)) {
  describe(name, () => {
    let browser;
    let expected;
    before(async () => {
      if (!skip) {
        prepare?.();
        browser = await Browser.start({ webgpu: true, threads: 2 });
        expected =
          tokens ??
          (await withRuntime("wasm", async ({ prompt, folder }) =>
            Array.fromAsync((await openStock(ort, folder))(prompt, 16)),
          ));
      }
    });
    after(() => browser?.stop());

    /** Runs a function on a page with a build of `ort`, and what scripts/stock.mjs exports. */
    function withRuntime(build, inPage, mount = browser.server.mount(path)) {
      return browser.withEngine(async (page) => {
        await page.evaluate(async (build) => {
          const ort = await import(`../../node_modules/onnxruntime-web/dist/ort.${build}.min.mjs`);
          Object.assign(globalThis, await import("../../scripts/stock.mjs"), { ort, greedy: { temperature: 0 } });
          ort.env.logLevel = "error";
        }, build);
        return page.evaluate(inPage, { prompt, rows, folder: mount.url });
      });
    }

    test("on wasm, its greedy tokens are the stock graph's, and only that graph's tables are fetched", {
      skip,
    }, async () => {
      const whole = ["layers/model.onnx", "layers/model.onnx.data", "stock/model.onnx"];
      // The padding makes even a tiny model's weights far larger than its tables.
      const padded = Buffer.concat([readFileSync(join(path, "stock/model.onnx.data")), Buffer.alloc(1 << 20)]);
      const mount = browser.server.mount({
        ...Object.fromEntries(whole.map((name) => [name, inMemory(readFileSync(join(path, name)))])),
        "stock/model.onnx.data": inMemory(padded),
      });
      const found = await withRuntime(
        "wasm",
        async ({ prompt, rows, folder }) => {
          const model = await openOurs(ort, folder, { device: "cpu" });
          const generate = (ids, options) => Array.fromAsync(model.generate(ids, { sampling: greedy, ...options }));
          const first = await generate(prompt, { maxTokens: 8 });
          // This goes on from the cache, and the next must start again.
          const second = await generate([...prompt, ...first], { maxTokens: 8 });
          const stopped = await generate(prompt, { stop: [first[2]] });
          const stopper = new AbortController();
          const cancelled = model.generate(prompt, { signal: stopper.signal });
          await cancelled.next();
          const step = failure(() => cancelled.next());
          stopper.abort(new Error("enough"));
          const ends = [await step, await failure(() => generate([rows]))];
          const unfinished = failure(() => generate(prompt));
          await model.dispose();
          return {
            tokens: [...first, ...second],
            stopped,
            ends: [...ends, await unfinished],
            facts: model.vocab.model,
          };
        },
        mount,
      );
      assert.ok(new Set(expected).size > 8);
      assert.deepEqual([found.tokens, found.stopped, found.facts.tied], [expected, expected.slice(0, 2), true]);
      assert.match(found.ends.join("\n"), new RegExp(`enough\n.*\\(input\\).*id ${rows}.*\n.*\\(input\\).*disposed`));
      // The table is 4-bit codes, with an f32 scale for each 32.
      const tableBytes = rows * (width / 2 + 4 * (width / 32));
      const needed = whole.reduce((sum, name) => sum + statSync(join(path, name)).size, tableBytes);
      assert.ok(mount.sent >= needed && mount.sent <= needed + (128 << 10), `${mount.sent} bytes for ${needed}`);
    });

    test("on onnxruntime's device they are too, and only each token and two nonces are read back", {
      skip,
    }, async () => {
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
      assert.deepEqual(found, { tokens: expected.slice(0, 4), read: Array(12).fill(4), isShared: true });
    });

    test("a graph that still has its ends, or a head size that is not given, is named", { skip }, async () => {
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

    test("the example streams an answer, shows its speed, stops, and goes on", { skip }, async (t) => {
      const settings = { root: join(WEB, "examples/chat"), publicDir: path, logLevel: "error" };
      const server = await (await createServer({ ...settings, server: { host: "127.0.0.1" } })).listen();
      t.after(() => server.close());
      await browser.visit(server.resolvedUrls.local[0], async (page) => {
        const ask = async (text) => {
          await page.fill("#say", text);
          await page.click("#send");
        };
        await page.fill("#temperature", "0");
        await ask("What is the capital of France? <b>");
        await page.waitForSelector("#send:enabled");
        await page
          .workers()
          .find((worker) => worker.url().includes("worker.ts"))
          .evaluate(holdAfterTwoTokens);
        await ask("Tell a long story.");
        await page.waitForFunction(() => /^[\d.]+ tokens a second$/.test(document.querySelector("#speed").textContent));
        await page.click("#stop");
        await page.waitForSelector("#send:enabled");
        const turns = await page.locator("#turns p").allTextContents();
        assert.deepEqual([turns[0], await page.textContent("#error")], ["What is the capital of France? <b>", ""]);
        assert.match(turns[1], answer);
        assert.match(turns[3], story);
        assert.match(await page.textContent("#device"), /wasm, on \d+ thread/);
      });
    });
  });
}
