// Where models come from, and what goes wrong on the way.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { Browser } from "./support/browser.mjs";
import { noise } from "./support/in_page.mjs";
import { bytesOf, FIXTURES, header, repeating, safetensors } from "./support/models.mjs";
import { inMemory, Server } from "./support/server.mjs";

const [ROWS, WIDTH] = [6000, 256];
const weights = (seed) => noise(ROWS * WIDTH, seed);
const table = weights(1);
const ends = (table) => [...table.subarray(0, WIDTH), ...table.subarray(-WIDTH)];
const files = () => ({ "model.safetensors": inMemory(safetensors(table, WIDTH)) });

/** The first and last rows, or the error. */
async function load({ url, options }) {
  let rows;
  const thrown = await failure(async () => {
    const vocab = await engine.load(`${url}model.safetensors`, options);
    rows = [...(await vocab.embed([0, vocab.model.rows - 1]))];
  });
  return rows ?? thrown;
}

let browser;
let elsewhere;
before(async () => {
  [browser, elsewhere] = await Promise.all([Browser.start({ webgpu: false }), Server.start()]);
});
after(() => Promise.all([browser.stop(), elsewhere.stop()]));

test("a model opens from files, bytes and named parts", async () => {
  const errors = await browser.run(
    async (url) => {
      const [weights, config, whole] = await Promise.all(
        ["model.safetensors", "config.json", "model.gguf"].map((name) => fetchBytes(url + name)),
      );
      const sources = [
        whole,
        new Uint8Array([0, ...new Uint8Array(whole)]).subarray(1),
        new File([whole], "modèle.gguf"),
        URL.createObjectURL(new Blob([whole])),
        [new File([config], "config.json"), new File([weights], "model.safetensors")],
        { "config.json": `${url}config.json`, "model.safetensors": weights },
      ];
      const { hidden, logits } = await fetchArrays(`${url}expected.safetensors`);
      return Promise.all(
        sources.map(async (source) => relativeError(await (await engine.load(source)).project(hidden), logits)),
      );
    },
    browser.server.mount(join(FIXTURES, "families/gemma2")).url,
  );
  assert.deepEqual(
    errors.map((error) => error <= 1e-5),
    Array(6).fill(true),
    String(errors),
  );
});

test("a sharded model is found by its index, and only the shard of its table is read", async () => {
  const weight_map = { "model.embed_tokens.weight": "b.safetensors", "model.layers.0.weight": "a.safetensors" };
  const index = inMemory(Buffer.from(JSON.stringify({ weight_map })));
  const { url } = browser.server.mount({
    "config.json": inMemory(Buffer.from('{"model_type": "llama"}')),
    "model.safetensors.index.json": index,
    "b.safetensors": files()["model.safetensors"],
  });
  assert.deepEqual(
    await browser.run(async (url) => [...(await (await engine.load(url)).embed([0, 5999]))], url),
    ends(table),
  );
});

test("a worker can use the package", async () => {
  const rows = await browser.run(
    async ({ script, url }) => {
      const code = `import { createEngine } from "${script}";
      const vocab = await (await createEngine()).load("${url}");
      postMessage([...(await vocab.embed([0, 5999]))]);`;
      const worker = new Worker(URL.createObjectURL(new Blob([code], { type: "text/javascript" })), { type: "module" });
      return new Promise((resolve, reject) =>
        Object.assign(worker, { onmessage: ({ data }) => resolve(data), onerror: reject }),
      );
    },
    { script: `${browser.web}dist/index.js`, url: browser.server.mount(files()).url },
  );
  assert.deepEqual(rows, ends(table));
});

test("a server that ignores Range is read once", async () => {
  const mount = browser.server.mount(files(), { ignoresRange: true });
  assert.deepEqual(await browser.run(load, { url: mount.url }), ends(table));
  assert.ok(mount.sent <= 1.05 * table.byteLength, String(mount.sent));
});

test("a table past 4 GiB is fetched alone", async () => {
  const gap = 5 * 2 ** 30 + 6;
  const file = repeating(header("F32", [ROWS, WIDTH], table.byteLength, gap), gap, bytesOf(table), table.byteLength);
  const mount = browser.server.mount({ "model.safetensors": file });
  assert.deepEqual(await browser.run(load, { url: mount.url }), ends(table));
  assert.ok(mount.sent <= table.byteLength + 2 ** 20, String(mount.sent));
});

test("the cache saves a second download, and notices a changed file", async () => {
  const mount = browser.server.mount(files());
  await browser.withEngine(async (page) => {
    const downloads = async (expected, options) => {
      mount.sent = 0;
      await page.reload();
      await page.evaluate(async () => {
        Object.assign(globalThis, await import("./in_page.mjs"), { bookend: await import("../../dist/index.js") });
        globalThis.engine = await bookend.createEngine();
      });
      assert.deepEqual(await page.evaluate(load, { url: mount.url, options }), ends(expected));
      return mount.sent >= table.byteLength / 10;
    };
    assert.deepEqual(
      [await downloads(table), await downloads(table), await downloads(table, { cache: false })],
      [true, false, true],
    );
    // The same size and the same start: only the server's tag differs.
    const changed = table.map((weight, at) => (at < table.length / 2 ? weight : -weight));
    mount.files["model.safetensors"] = inMemory(safetensors(changed, WIDTH), 2);
    assert.deepEqual([await downloads(changed), await downloads(changed)], [true, false]);
    assert.equal(await page.evaluate(async () => (await (await caches.open("bookend-1")).keys()).length), 6);
    await page.evaluate(() => bookend.clearCache());
    assert.equal(await downloads(changed), true);
  });
});

test("a cancelled load rejects, ends its download, and leaves the engine working", { timeout: 180_000 }, async () => {
  const file = repeating(
    header("F32", [100 * ROWS, WIDTH], 100 * table.byteLength),
    0,
    bytesOf(table),
    100 * table.byteLength,
  );
  const mount = browser.server.mount({ "model.safetensors": file }, { pause: 50 });
  await browser.withEngine(async (page) => {
    const thrown = await page.evaluate((url) => {
      const stop = new AbortController();
      return failure(() => engine.load(url, { signal: stop.signal, onProgress: () => stop.abort() }));
    }, mount.url);
    assert.match(thrown, /^AbortError/);
    while (mount.open > 0) {
      await setTimeout(50);
    }
    assert.ok(mount.sent < file.size / 4, String(mount.sent));
    assert.deepEqual(await page.evaluate(load, { url: browser.server.mount(files()).url }), ends(table));
  });
});

test("disposing of the engine ends its loads, and a transferred output is an error", async () => {
  const found = await browser.run(async (url) => {
    const [vocab, out] = [await engine.load(url), new Float32Array(256)];
    const call = failure(() => vocab.embed([1], out));
    structuredClone(out, { transfer: [out.buffer] });
    return [await call, await failure(() => engine.load(url, { onProgress: () => engine.dispose() }))];
  }, browser.server.mount(files()).url);
  assert.match(found[0], /\(input\).*transferred/);
  assert.match(found[1], /\(input\).*disposed/);
});

test("another origin works with CORS, even if it hides its headers", async () => {
  const { url } = elsewhere.mount(files(), { headers: { "Access-Control-Allow-Origin": "*" } });
  assert.match(await browser.run(load, { url }), /\(io\).*config\.json.*CORS.*`absent`/);
  assert.deepEqual(await browser.run(load, { url, options: { absent: true } }), ends(table));
  assert.match(await browser.run((url) => failure(() => engine.load(url)), elsewhere.mount(files()).url), /CORS/);
});

test("a file that is refused is not taken for one that is absent", async () => {
  const folder = join(FIXTURES, "families/gemma2");
  const outcomes = await browser.run(
    async (cases) => {
      const outcomes = [];
      for (const { url, options } of cases) {
        const { hidden, logits, ids, rows } = await fetchArrays(`${url}expected.safetensors`);
        const errors = [];
        const thrown = await failure(async () => {
          const vocab = await engine.load(`${url}model.safetensors`, options);
          errors.push(relativeError(await vocab.embed(ids), rows), relativeError(await vocab.project(hidden), logits));
          await vocab.sample(hidden.subarray(0, 16), engine.createSampler());
        });
        outcomes.push(`${errors.length > 0 && errors.every((error) => error <= 1e-5) ? "right" : "none"}: ${thrown}`);
      }
      return outcomes;
    },
    [
      [["config.json"], {}],
      [["config.json"], { absent: ["config.json"] }],
      [["config.json"], { absent: true, embeddingScale: 4, softCap: 30 }],
      [["adapter_config.json"], { absent: ["config.json"] }],
      [["tokenizer.json"], {}],
      [["tokenizer.json"], { tokenCount: 24 }],
    ].map(([refuses, options]) => ({ url: browser.server.mount(folder, { refuses }).url, options })),
  );
  const expected = [
    /^none.*config\.json answered 403.*`absent`/,
    /^none.*no config\.json.*`embeddingScale`/,
    /^right: nothing/,
    /^none.*adapter_config\.json answered 403/,
    /^right.*token count is unknown.*403.*`tokenCount`/,
    /^right: nothing/,
  ];
  for (const [at, outcome] of outcomes.entries()) {
    assert.match(outcome, expected[at]);
  }
});

test("a failed download names its cause", async () => {
  const whole = safetensors(table, WIDTH);
  const serve = (bytes) => browser.server.mount({ "model.safetensors": inMemory(bytes) });
  const cases = [
    [browser.server.mount({}), /\(io\).*model\.safetensors answered 404/],
    [elsewhere.mount(files()), /\(io\).*CORS/],
    [browser.server.mount(files(), { cutAt: 3_000_000 }), /\(io\).*truncated at byte \d+/],
    [browser.server.mount(files(), { cutAt: 3_000_000, ignoresRange: true }), /\(io\).*truncated at byte \d+/],
    [serve(whole.subarray(0, 3_000_000)), /\(model\).*truncated/],
    [serve(Buffer.from("<!doctype html><title>Sign in</title>")), /\(model\).*model\.safetensors/],
    [
      serve(Buffer.concat([header("F32", [ROWS, WIDTH + 1], table.byteLength), bytesOf(table)])),
      /\(model\).*embed_tokens/,
    ],
  ];
  await browser.withEngine(async (page) => {
    for (const [{ url }, cause] of cases) {
      const thrown = await page.evaluate(load, { url });
      assert.match(thrown, /^BookendError/);
      assert.match(thrown, cause);
    }
  });
});

test("a busy server is asked again when it says, and a cut download goes on", async () => {
  const busy = browser.server.mount(files(), { busy: [429, 503], headers: { "Retry-After": "1" } });
  const cut = browser.server.mount(files(), { cutAfter: 1_000_000 });
  const down = browser.server.mount(files(), { busy: Array(9).fill(502), headers: { "Retry-After": "0" } });
  await browser.withEngine(async (page) => {
    const start = Date.now();
    assert.deepEqual(await page.evaluate(load, { url: busy.url }), ends(table));
    assert.ok(Date.now() - start >= 2000);
    assert.deepEqual(await page.evaluate(load, { url: cut.url }), ends(table));
    assert.match(await page.evaluate(load, { url: down.url }), /answered 502/);
    assert.equal(down.busy.length, 4);
  });
});

test("a file that changes between its header and its table is refused", async () => {
  const [first, second] = [1, 2].map((seed) => inMemory(safetensors(weights(seed), WIDTH), seed));
  let requests = 0;
  const changing = {
    get "model.safetensors"() {
      return requests++ === 0 ? first : second;
    },
  };
  assert.match(await browser.run(load, { url: browser.server.mount(changing).url }), /\(io\).*has changed/);
});

test("a graph in a folder `onnx` finds its data beside it, and its tokenizer there or above", async () => {
  const onnx = (name) => inMemory(readFileSync(join(FIXTURES, "onnx", name)));
  const listing = (count) => inMemory(Buffer.from(JSON.stringify({ a: 0, z: count - 1 })));
  const files = { "onnx/m.onnx": onnx("tied_external.onnx"), "vocab.json": listing(18) };
  const data = { "onnx/tied_external.onnx.data": onnx("tied_external.onnx.data") };
  const mounts = [{ ...files, ...data }, { ...files, ...data, "onnx/vocab.json": listing(19) }, files];
  const [above, beside, missing] = await browser.run(
    async ([above, beside, missing]) => {
      const counts = async (url) => [
        (await engine.load(url)).model.head.tokens,
        (await bookend.readTokens(url)).length,
      ];
      return [await counts(above), await counts(beside), await failure(() => engine.load(missing))];
    },
    mounts.map((files) => `${browser.server.mount(files).url}onnx/m.onnx`),
  );
  assert.deepEqual(
    [above, beside],
    [
      [18, 18],
      [19, 19],
    ],
  );
  assert.match(missing, /\(io\).*tied_external.onnx.data.*missing/);
});
