// The app's own tables, samplers, log-probabilities and disposal.

import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import { Browser } from "./support/browser.mjs";
import { noise, product, relativeError } from "./support/in_page.mjs";

const [ROWS, WIDTH] = [300, 64];
const table = noise(ROWS * WIDTH);

for (const [name, setup] of Object.entries({ "with WebGPU": { webgpu: true }, "in Firefox": { isFirefox: true } })) {
  describe(name, () => {
    let browser;
    before(async () => {
      browser = await Browser.start(setup);
    });
    after(() => browser.stop());

    /** Runs a function on a page where `vocab` is `table`, tied. */
    const withVocab = (inPage) =>
      browser.withEngine(async (page) => {
        await page.evaluate(async () => {
          globalThis.table = { bytes: noise(300 * 64), format: "f32", rows: 300, width: 64 };
          globalThis.vocab = await engine.loadTables({ embedding: table, head: table });
        });
        return page.evaluate(inPage);
      });

    test("tables from bytes take their scales, bias and soft-cap", async () => {
      const found = await withVocab(async () => {
        const codes = {
          bytes: new Blob([new Int8Array(300 * 64).map((_, at) => at % 7)]),
          format: "i8",
          rows: 300,
          width: 64,
        };
        const embedding = {
          ...codes,
          factors: { bytes: noise(300, 2), format: "f32", rows: 300, width: 1 },
          block: [1, 64],
        };
        const ends = {
          embedding,
          embeddingScale: 2,
          head: table,
          logitScale: 0.5,
          bias: [...noise(300, 3)],
          softCap: 3,
        };
        const own = await engine.loadTables(ends, { tokenCount: 290 });
        const wrong = [
          {},
          { head: { ...table, rows: 301 } },
          { head: { ...table, format: "q9" } },
          { head: table, bias: [1] },
        ];
        wrong.push(
          { head: table, softCap: Number.NaN },
          { head: table, scale: 2 },
          { embedding: { ...embedding, block: undefined } },
        );
        return {
          facts: [vocab.model.tied, own.model.tied, own.model.head.tokens],
          rows: [...(await own.embed([5]))],
          logits: [...(await own.project(noise(64, 4)))],
          refusals: await Promise.all(wrong.map((ends) => failure(() => engine.loadTables(ends)))),
        };
      });
      const [factors, bias] = [noise(ROWS, 2), noise(ROWS, 3)];
      assert.deepEqual(found.facts, [true, false, 290]);
      assert.ok(
        relativeError(
          found.rows,
          Array.from({ length: WIDTH }, (_, at) => 2 * factors[5] * ((5 * WIDTH + at) % 7)),
        ) <= 1e-6,
      );
      const logits = product(noise(WIDTH, 4), table, WIDTH).map(
        (dot, row) => 3 * Math.tanh((0.5 * dot + bias[row]) / 3),
      );
      assert.ok(relativeError(found.logits, logits) <= 1e-5);
      const causes = [
        /needs an embedding/,
        /head.*77056 bytes.*76800/,
        /q9/,
        /bias.*1/,
        /softCap.*NaN/,
        /`scale`/,
        /`block`/,
      ];
      for (const [at, cause] of causes.entries()) {
        assert.match(found.refusals[at], /^BookendError \(input\)/);
        assert.match(found.refusals[at], cause);
      }
    });

    test("log-probabilities of given tokens are the softmax's", async () => {
      const [found, refusal] = await withVocab(async () => [
        [...(await vocab.logProbs(noise(2 * 64, 5), [7, 299]))],
        await failure(() => vocab.logProbs(noise(64), [300])),
      ]);
      const logits = product(noise(2 * WIDTH, 5), table, WIDTH);
      const logProb = (id, state) => {
        const own = logits.subarray(state * ROWS, (state + 1) * ROWS);
        return own[id] - Math.log(own.reduce((sum, logit) => sum + Math.exp(logit), 0));
      };
      assert.ok(relativeError(found, [7, 299].map(logProb)) <= 1e-5);
      assert.match(refusal, /\(input\).*id 300/);
    });

    test("a change of settings or step is as a new sampler's, and a wrong one changes nothing", async () => {
      const found = await withVocab(async () => {
        const draws = (sampler) =>
          Promise.all([1, 2, 3, 4, 5, 6].map((seed) => vocab.sample(noise(64, seed), sampler)));
        const expected = await draws(engine.createSampler({ temperature: 4, seed: 9, topK: 100 }));
        const sampler = engine.createSampler({ temperature: 0, seed: 9, topP: 0.1 });
        const greedy = await draws(sampler);
        sampler.update({ temperature: 4, topK: 100, topP: undefined });
        sampler.step = 0;
        const refusals = [() => sampler.update({ temperature: -1 }), () => Object.assign(sampler, { step: 0.5 })];
        return {
          refusals: await Promise.all(refusals.map(failure)),
          expected,
          greedy,
          changed: await draws(sampler),
          step: sampler.step,
        };
      });
      assert.deepEqual([found.changed, found.step], [found.expected, 6]);
      assert.notDeepEqual(found.greedy, found.expected);
      assert.match(found.refusals.join("\n"), /\(input\).*temperature.*\n.*\(input\).*step is 0.5/);
    });

    test("calls that are not awaited see their sampler as if each had been", async () => {
      const runs = await withVocab(async () => {
        const other = await (await bookend.createEngine({ device: "cpu" })).loadTables({ head: table });
        const run = async (awaits) => {
          const sampler = engine.createSampler({ temperature: 2, presencePenalty: 50, penaltyWindow: 2 });
          const [hidden, calls, mask] = [noise(64, 3), [], Uint32Array.of(0b1110)];
          const script = [
            () => vocab.sample(hidden, sampler),
            () => sampler.setMask(mask),
            () => mask.fill(0) && other.sample(hidden, sampler),
            () => vocab.best(hidden, 3, sampler),
            () => sampler.observe([1]),
            () => vocab.sample(Array(64).fill(Number.NaN), sampler).catch(() => "failed"),
            () => vocab.sampleWithLogProbs(hidden, sampler).then(({ token }) => token.id),
            () => sampler.setMask(null),
            () => void Object.assign(sampler, { step: 40 }),
            () => vocab.sample(hidden, sampler),
            () => sampler.update({ temperature: 0, presencePenalty: 0 }),
            () => other.sample(hidden, sampler),
          ];
          for (const line of script) {
            const call = line();
            calls.push(awaits ? await call : call);
          }
          return JSON.stringify([await Promise.all(calls), sampler.step]);
        };
        return [await run(true), await run(false)];
      });
      const [[first, , masked, ...rest], step] = JSON.parse(runs[0]);
      const logits = product(noise(WIDTH, 3), table, WIDTH);
      assert.equal(runs[1], runs[0]);
      assert.deepEqual(
        [first > 3, masked <= 3, rest.at(-1), step],
        [true, true, logits.indexOf(Math.max(...logits)), 42],
      );
    });

    test("disposal lets the calls so far end, and refuses later ones", async () => {
      const found = await withVocab(async () => {
        const [sampler, kept] = [engine.createSampler({ temperature: 0 }), engine.createSampler()];
        const waiting = vocab.sample(noise(64), sampler);
        sampler[Symbol.dispose]();
        const refusals = [await failure(() => vocab.sample(noise(64), sampler)), await failure(() => sampler.step)];
        vocab[Symbol.dispose]();
        refusals.push(await failure(() => vocab.sample(noise(64), kept)));
        await engine[Symbol.asyncDispose]();
        refusals.push(await failure(() => engine.loadTables({ head: table })));
        await Promise.all([sampler.dispose(), vocab.dispose(), engine.dispose()]);
        return { token: await waiting, step: kept.step, refusals };
      });
      assert.deepEqual([found.token, found.step], [0, 0]);
      const owners = found.refusals.map((refusal) => /\(input\): the (\w+) has been disposed of/.exec(refusal)?.[1]);
      assert.deepEqual(owners, ["sampler", "sampler", "vocabulary", "engine"]);
    });

    test("wasm's memory stops growing when what is loaded is disposed of", async () => {
      const sizes = await browser.run(async () => {
        const [head, sizes] = [{ bytes: noise(8192 * 256), format: "f32", rows: 8192, width: 256 }, []];
        for (let round = 0; round < 6; round++) {
          const own = await bookend.createEngine({ device: "cpu" });
          const [vocab, sampler] = [
            await own.loadTables({ head }, { screen: true }),
            own.createSampler({ temperature: 0 }),
          ];
          sampler.observe(new Uint32Array(200_000));
          await vocab.sample(noise(256), sampler);
          sampler.dispose();
          await own.dispose();
          sizes.push(own.wasmBytes);
        }
        return sizes;
      });
      assert.equal(sizes[5], sizes[2]);
    });
  });
}
