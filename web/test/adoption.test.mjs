// An engine on the app's own device, with the app's own buffers.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { Browser } from "./support/browser.mjs";
import { noise, product, relativeError } from "./support/in_page.mjs";
import { safetensors } from "./support/models.mjs";
import { inMemory } from "./support/server.mjs";

const [ROWS, WIDTH] = [300, 64];
const table = noise(ROWS * WIDTH);

let browser;
before(async () => {
  browser = await Browser.start({ webgpu: true });
});
after(() => browser.stop());

/** Runs a function on a page where `adopted` is an engine on `gpu`, `vocab` is `table`, and `filled` makes a buffer. */
function withAdopted(inPage, argument) {
  return browser.withEngine(async (page) => {
    await page.evaluate(async () => {
      const gpu = await (await navigator.gpu.requestAdapter()).requestDevice();
      const adopted = await bookend.createEngine({ device: gpu });
      const table = { bytes: noise(300 * 64), format: "f32", rows: 300, width: 64 };
      const filled = (values, offset = 0, device = gpu) => {
        const { STORAGE, COPY_SRC, COPY_DST } = GPUBufferUsage;
        const buffer = device.createBuffer({ size: offset + values.byteLength, usage: STORAGE | COPY_SRC | COPY_DST });
        device.queue.writeBuffer(buffer, offset, values);
        return buffer;
      };
      Object.assign(globalThis, {
        gpu,
        adopted,
        filled,
        table,
        vocab: await adopted.loadTables({ embedding: table, head: table }),
      });
    });
    return page.evaluate(inPage, argument);
  });
}

test("calls take any storage buffer, at an offset, in f32 or f16", async () => {
  const found = await withAdopted(async () => {
    const halves = new Float16Array(noise(2 * 64, 7));
    const inHalves = { buffer: filled(halves, 12), offset: 12, type: "f16" };
    const inFloats = { buffer: filled(new Float32Array(halves), 260), offset: 260 };
    const [logits, rows, scores] = [601, 33, 7].map((length) => filled(new Float32Array(length)));
    const greedy = () => adopted.createSampler({ temperature: 0 });
    vocab.submitProject({ hidden: inHalves, batch: 2, logits: { buffer: logits, offset: 4 } });
    vocab.submitEmbed({ ids: [17], rows: { buffer: rows, offset: 4, type: "f16" } });
    const [candidates, logProbs] = [
      { count: 2, out: scores },
      { tokens: filled(Uint32Array.of(9)), out: { buffer: scores, offset: 24 } },
    ];
    vocab.submitScores({ hidden: inFloats, candidates, logProbs });
    const penalised = adopted.createSampler({ temperature: 0, presencePenalty: 100 });
    return {
      isTheApps: adopted.device === gpu,
      hidden: [...halves],
      logits: await readBuffer(gpu, logits, Float32Array),
      rows: await readBuffer(gpu, rows, Float16Array),
      row: [...new Float16Array(table.bytes.subarray(17 * 64, 18 * 64))],
      ids: await readBuffer(gpu, scores, Uint32Array),
      scores: await readBuffer(gpu, scores, Float32Array),
      batch: [...(await vocab.sample(inHalves, [greedy(), greedy()]))],
      twice: await Promise.all([vocab.sample(inFloats, penalised), vocab.sample(inFloats, penalised)]),
    };
  });
  const logits = product(Float32Array.from(found.hidden), table, WIDTH);
  const ranked = (state) => [...Array(ROWS).keys()].sort((a, b) => logits[state * ROWS + b] - logits[state * ROWS + a]);
  const [best, second] = ranked(0);
  const total = Math.log(logits.subarray(0, ROWS).reduce((sum, logit) => sum + Math.exp(logit), 0));
  assert.ok(found.isTheApps && relativeError(found.logits, [0, ...logits]) <= 1e-5);
  assert.deepEqual(found.rows, [0, 0, ...found.row]);
  assert.deepEqual(
    [found.batch, found.twice, found.ids[0], found.ids[3]],
    [[best, ranked(1)[0]], [best, second], best, second],
  );
  assert.ok(
    relativeError(
      [1, 2, 6].map((at) => found.scores[at]),
      [logits[best], logits[best] - total, logits[9] - total],
    ) <= 1e-5,
  );
});

test("a submitted draw takes the step after those that are waiting", async () => {
  const [found, expected] = await withAdopted(async () => {
    const [hidden, tokens] = [filled(noise(64, 2)), filled(new Uint32Array(1))];
    const [sampler, inTurn] = [0, 1].map(() => adopted.createSampler({ temperature: 50 }));
    const waiting = vocab.sample(hidden, sampler);
    vocab.submitSample({ hidden, sampler, tokens });
    const found = [await waiting, ...(await readBuffer(gpu, tokens, Uint32Array)), sampler.step];
    return [found, [await vocab.sample(hidden, inTurn), await vocab.sample(hidden, inTurn), 2]];
  });
  assert.deepEqual(found, expected);
  assert.notEqual(found[0], found[1]);
});

test("a buffer that cannot serve is refused, and the sampler stays", async () => {
  const found = await withAdopted(async () => {
    const [sampler, destroyed, shared] = [adopted.createSampler(), filled(noise(64)), filled(noise(400))];
    destroyed.destroy();
    const mapped = gpu.createBuffer({ size: 256, usage: GPUBufferUsage.STORAGE, mappedAtCreation: true });
    const wrong = [destroyed, filled(noise(64), 0, engine.device), engine.createBuffer(256), mapped, filled(noise(63))];
    wrong.push({ buffer: shared, offset: 2 }, filled(new Float32Array(64).fill(Number.NaN)));
    const refusals = [];
    for (const hidden of wrong) {
      refusals.push(await failure(() => vocab.sample(hidden, sampler)));
    }
    refusals.push(
      await failure(() => vocab.submitProject({ hidden: shared, logits: { buffer: shared, offset: 128 } })),
    );
    return {
      refusals,
      step: sampler.step,
      after: await vocab.sample(shared, adopted.createSampler({ temperature: 0 })),
    };
  });
  const causes = [
    /destroyed/,
    /another device/,
    /present device/,
    /mapped/,
    /256.*252/,
    /multiple of 4/,
    /NaN/,
    /overlap/,
  ];
  for (const [at, cause] of causes.entries()) {
    assert.match(found.refusals[at], /^BookendError \(input\)/);
    assert.match(found.refusals[at], cause);
  }
  assert.deepEqual([found.step, found.after], [0, 0]);
});

test("disposal frees every buffer of ours, and leaves the device, its handlers and the globals alone", async () => {
  const found = await browser.run(async () => {
    const gpu = await (await navigator.gpu.requestAdapter()).requestDevice();
    const [alive, heard, create] = [new Set(), [], gpu.createBuffer.bind(gpu)];
    gpu.createBuffer = (descriptor) => {
      const buffer = create(descriptor);
      alive.add(
        Object.assign(buffer, { destroy: () => alive.delete(buffer) && GPUBuffer.prototype.destroy.call(buffer) }),
      );
      return buffer;
    };
    const handled = new Promise((resolve) => {
      gpu.onuncapturederror = (event) => resolve(event.preventDefault());
    });
    gpu.addEventListener = (name) => heard.push(name);
    const guarded = [
      gpu,
      gpu.queue,
      navigator,
      navigator.gpu,
      ...[Navigator, GPU, GPUAdapter, GPUDevice].map((kind) => kind.prototype),
    ];
    const handler = gpu.onuncapturederror;
    guarded.forEach(Object.freeze);

    const adopted = await bookend.createEngine({ device: gpu });
    const head = { bytes: noise(8192 * 256), format: "f32", rows: 8192, width: 256 };
    const vocab = await adopted.loadTables({ head, bias: noise(8192) }, { screen: true });
    await vocab.sample(noise(256), adopted.createSampler({ temperature: 0 }));
    const labels = () =>
      [...alive].map(({ label }) => label).filter((label) => /sketch|rows|bias|directions|rotation/.test(label));
    const loaded = labels();
    await vocab.dispose();
    const afterVocab = labels();
    await adopted.dispose();
    const afterEngine = alive.size;
    // A working device reports this mistake, and a lost one does not.
    create({ size: 4, usage: 0 });
    await gpu.queue.onSubmittedWorkDone();
    await handled;
    return { loaded, afterVocab, afterEngine, heard, isKept: gpu.onuncapturederror === handler };
  });
  assert.match(found.loaded.join(), /sketch/);
  assert.deepEqual([found.afterVocab, found.afterEngine, found.heard, found.isKept], [[], 0, [], true]);
});

/** A model whose server never answers. */
const stalled = () =>
  browser.server.mount({ "model.safetensors": inMemory(safetensors(table, WIDTH)) }, { isSilent: true }).url;

test("when the app's device is lost, every waiting call and load fails, and later ones too", async () => {
  const refusals = await withAdopted(async (url) => {
    const [sampler, hidden] = [adopted.createSampler(), filled(noise(64))];
    const waiting = [vocab.project(noise(64)), vocab.sample(hidden, sampler), vocab.embed([1]), adopted.load(url)];
    gpu.destroy();
    const refusals = await Promise.all(waiting.map((call) => failure(() => call)));
    refusals.push(await failure(() => vocab.submitEmbed({ ids: [1], rows: hidden })));
    refusals.push(
      await failure(() => bookend.createEngine({ device: gpu }).then((late) => late.loadTables({ head: table }))),
    );
    await adopted.dispose();
    return refusals;
  }, stalled());
  for (const refusal of refusals) {
    assert.match(refusal, /^BookendError \(device\).*lost/);
  }
});

test("a panic fails every waiting call and load, on every engine", async () => {
  const refusals = await withAdopted(async (url) => {
    const other = await engine.loadTables({ head: table });
    // wgpu unwraps what this throws.
    gpu.queue.writeBuffer = () => {
      throw new RangeError("no room");
    };
    const sampler = adopted.createSampler();
    const waiting = [other.project(noise(64)), engine.load(url), vocab.sample(noise(64), sampler), vocab.embed([1])];
    const refusals = await Promise.all(waiting.map((call) => failure(() => call)));
    refusals.push(await failure(() => bookend.createEngine()), await failure(() => other.embed([1])));
    await Promise.all([adopted.dispose(), engine.dispose(), sampler.dispose()]);
    return refusals;
  }, stalled());
  for (const refusal of refusals) {
    assert.match(refusal, /^BookendError \(device\).*new page or worker.*no room/s);
  }
});
