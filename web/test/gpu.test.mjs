// What only WebGPU has: the app's own buffers and shaders, limits, memory, and a lost device.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { Browser, SWEEP, WEB } from "./support/browser.mjs";
import { noise, product, relativeError } from "./support/in_page.mjs";
import { bytesOf, header, repeating, safetensors } from "./support/models.mjs";
import { inMemory } from "./support/server.mjs";

const WIDTH = 64;
const table = noise(300 * WIDTH);
const row = (id) => table.subarray(id * WIDTH, (id + 1) * WIDTH);
const files = () => ({ "model.safetensors": inMemory(safetensors(table, WIDTH)) });

let browser;
let url;
before(async () => {
  browser = await Browser.start({ webgpu: true });
  url = browser.server.mount(files()).url;
});
after(() => browser.stop());

test("Chromium compiles every shader variant", async (t) => {
  let path = process.env.BOOKEND_SHADERS;
  if (!path) {
    const folder = mkdtempSync(join(tmpdir(), "bookend-"));
    t.after(() => rmSync(folder, { recursive: true }));
    path = join(folder, "shaders.json");
    const env = { ...process.env, BOOKEND_SHADERS: path };
    execFileSync("cargo", ["test", "--locked", "--lib", "every_variant_translates"], { cwd: join(WEB, ".."), env });
  }
  const found = await browser.run(
    async (url) => {
      const [sources, errors] = [await (await fetch(url)).json(), new Set()];
      engine.device.pushErrorScope("validation");
      for (const { messages } of await Promise.all(
        sources.map((code) => engine.device.createShaderModule({ code }).getCompilationInfo()),
      )) {
        errors.add(messages.map(({ message }) => message).join("; "));
      }
      await engine.device.popErrorScope();
      return { count: sources.length, errors: [...errors] };
    },
    `${browser.server.mount({ shaders: inMemory(readFileSync(path)) }).url}shaders`,
  );
  assert.deepEqual([found.count > 500, found.errors], [true, [""]]);
});

test("the default kernels of every class of GPU give the f64 reference's answers", SWEEP, async () => {
  const checked = await browser.visit(`${browser.web}test/support/blank.html`, (page) =>
    page.evaluate(async () => {
      const [{ Device }, loader] = await Promise.all(["device", "wasm"].map((name) => import(`../../dist/${name}.js`)));
      await loader.startWasm();
      return loader.wasm.checkClasses((await Device.open({ device: "gpu" })).raw);
    }),
  );
  const kinds = [/stream.*bytes/, /stream.*halves/, /stream.*subgroups$/, /tiled.*bytes/, /tiled.*tokens$/];
  assert.deepEqual(
    kinds.filter((kind) => !checked.some((name) => kind.test(name))),
    [],
  );
});

test("tokens go round through the app's own shader with no readback", async () => {
  const found = await browser.run(async (url) => {
    const [vocab, gpu] = [await engine.load(url), engine.device];
    const [rows, hidden, logits, tokens] = [256, 256, 1200, 16].map((size) => engine.createBuffer(size));
    const code = `
      @group(0) @binding(0) var<storage> rows: array<f32>;
      @group(0) @binding(1) var<storage, read_write> hidden: array<f32>;
      @compute @workgroup_size(64) fn main(@builtin(local_invocation_index) i: u32) { hidden[i] = rows[(i + 1) % 64]; }`;
    const pipeline = gpu.createComputePipeline({
      layout: "auto",
      compute: { module: gpu.createShaderModule({ code }) },
    });
    const entries = [rows, hidden].map((buffer, binding) => ({ binding, resource: { buffer } }));
    const bound = gpu.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries });
    const sampler = engine.createSampler({ temperature: 0 });
    vocab.submitEmbed({ ids: [17], rows });
    for (let position = 0; position < 4; position++) {
      const encoder = gpu.createCommandEncoder();
      const pass = encoder.beginComputePass();
      pass.setPipeline(pipeline);
      pass.setBindGroup(0, bound);
      pass.dispatchWorkgroups(1);
      pass.end();
      gpu.queue.submit([encoder.finish()]);
      vocab.submitSample({ hidden, sampler, tokens, position });
      vocab.submitEmbed({ ids: { buffer: tokens, offset: 4 * position }, count: 1, rows });
    }
    vocab.submitProject({ hidden, logits });
    const foreign = gpu.createBuffer({ size: 1200, usage: GPUBufferUsage.COPY_DST });
    return {
      tokens: await readBuffer(gpu, tokens, Uint32Array),
      logits: await readBuffer(gpu, logits, Float32Array),
      status: await readBuffer(gpu, vocab.status, Uint32Array),
      foreign: await failure(() => vocab.submitProject({ hidden, logits: foreign })),
      small: await failure(() => vocab.submitProject({ hidden, logits: rows })),
    };
  }, url);
  let [tokens, logits] = [[17], []];
  while (tokens.length <= 4) {
    logits = product(
      row(tokens.at(-1)).map((_, at, values) => values[(at + 1) % WIDTH]),
      table,
      WIDTH,
    );
    tokens.push(logits.indexOf(Math.max(...logits)));
  }
  assert.deepEqual([found.tokens, found.status], [tokens.slice(1), [0]]);
  assert.ok(relativeError(found.logits, logits) <= 1e-5);
  assert.match(found.foreign, /\(input\).*`logits`.*STORAGE/);
  assert.match(found.small, /\(input\).*logits.*256/);
});

test("the device has default limits, but for what the app asks", async () => {
  const found = await browser.run(async () => {
    const { features } = await navigator.gpu.requestAdapter();
    const open = (options) => bookend.createEngine({ device, ...options });
    const asked = (
      await open({ requiredFeatures: ["timestamp-query"], requiredLimits: { maxStorageBufferBindingSize: 2 ** 28 } })
    ).device;
    const plain = await (await navigator.gpu.requestAdapter()).requestDevice();
    const raised = [];
    for (const name in plain.limits) {
      raised.push(...(engine.device.limits[name] === plain.limits[name] ? [] : [name]));
    }
    const optional = ["subgroups", "shader-f16"];
    return {
      raised,
      asked: [asked.features.has("timestamp-query"), asked.limits.maxStorageBufferBindingSize],
      offered: optional.map((name) => features.has(name)),
      taken: optional.map((name) => engine.device.features.has(name)),
      usesSubgroups: engine.info.subgroups,
      tooMuch: await failure(() => open({ requiredLimits: { maxBindGroups: 1000 } })),
    };
  });
  assert.deepEqual([found.raised, found.asked], [[], [true, 2 ** 28]]);
  assert.deepEqual([found.taken, found.usesSubgroups], [found.offered, found.offered[0]]);
  assert.match(found.tooMuch, /\(device\).*maxBindGroups.*1000/);
});

test("a table of 525 MB streams to the GPU through less than 64 MiB of wasm memory", async (t) => {
  const [rows, width, distinct] = [128256, 2048, 101];
  const halves = Uint16Array.from(new Uint32Array(noise(distinct * width).buffer), (bits) => bits >>> 16);
  const weights = new Float32Array(Uint32Array.from(halves, (bits) => bits << 16).buffer);
  const file = repeating(header("BF16", [rows, width], 2 * rows * width), 0, bytesOf(halves), 2 * rows * width);
  const found = await browser.run(
    async (url) => {
      const vocab = await engine.load(url, { cache: false });
      const logits = JSON.stringify([...(await vocab.project(noise(2048, 5)))]);
      return { logits, last: [...(await vocab.embed([128255]))], wasmBytes: engine.wasmBytes };
    },
    browser.server.mount({ "model.safetensors": file }).url,
  );
  t.diagnostic(`wasm's memory is ${(found.wasmBytes / 2 ** 20).toFixed(1)} MiB`);
  const logits = product(noise(width, 5), weights, width);
  assert.ok(
    relativeError(
      JSON.parse(found.logits),
      Array.from({ length: rows }, (_, row) => logits[row % distinct]),
    ) <= 1e-5,
  );
  assert.deepEqual(found.last, [...weights.subarray(((rows - 1) % distinct) * width).subarray(0, width)]);
  assert.ok(found.wasmBytes < 64 * 2 ** 20);
});

test("a lost device is replaced, between calls, in a call or in a load", async () => {
  const found = await browser.run(async (url) => {
    let recoveries = 0;
    const engine = await bookend.createEngine({ device, onRecovered: () => recoveries++ });
    const [vocab, first, buffer] = [await engine.load(url), engine.device, engine.createBuffer(256)];
    first.destroy();
    await first.lost;
    const between = await vocab.embed([7]);
    const stale = await failure(() => vocab.submitEmbed({ ids: [7], rows: buffer }));
    const running = vocab.project(noise(64, 3));
    engine.device.destroy();
    const during = await running;
    const doomed = engine.device;
    const loaded = await (await engine.load(url, { onProgress: () => doomed.destroy() })).embed([7]);
    return { between: [...between], during: [...during], loaded: [...loaded], stale, recoveries };
  }, url);
  assert.deepEqual([found.between, found.loaded, found.recoveries], [[...row(7)], [...row(7)], 3]);
  assert.ok(relativeError(found.during, product(noise(WIDTH, 3), table, WIDTH)) <= 1e-5);
  assert.match(found.stale, /\(input\).*present device/);
});

test("if the source is gone when the device is lost, calls say so until it is back", async () => {
  const mount = browser.server.mount(files());
  await browser.withEngine(async (page) => {
    await page.evaluate(async (url) => {
      globalThis.vocab = await engine.load(url, { cache: false });
    }, mount.url);
    mount.files = {};
    const thrown = await page.evaluate(() => {
      engine.device.destroy();
      return failure(() => vocab.embed([7]));
    });
    assert.match(thrown, /\(io\).*404/);
    mount.files = files();
    assert.deepEqual(await page.evaluate(async () => [...(await vocab.embed([7]))]), [...row(7)]);
  });
});
