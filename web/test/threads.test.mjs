// The workers that give wasm its threads.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { Browser, ISOLATION, WEB } from "./support/browser.mjs";

let browser;
before(async () => {
  browser = await Browser.start({ threads: 3 });
});
after(() => browser.stop());

test("they give one thread's logits bit for bit, while memory grows under them", async () => {
  const differing = await browser.run(async () => {
    const [alone, differing] = [await bookend.createEngine({ threads: 1 }), []];
    for (let round = 1; round <= 30; round++) {
      const head = { bytes: noise(600 * round * 64, round), format: "f32", rows: 600 * round, width: 64 };
      const compress = ["q4_0", "fp8", undefined][round % 3];
      const [ours, theirs] = await Promise.all([engine, alone].map((each) => each.loadTables({ head }, { compress })));
      for (const hidden of [noise(64), noise(64 * 17)]) {
        const [found, expected] = [await ours.project(hidden), await theirs.project(hidden)];
        differing.push(found.filter((logit, at) => logit !== expected[at]).length);
      }
    }
    return differing;
  });
  assert.deepEqual(differing, Array(60).fill(0));
});

test("where there can be no workers, it says why and goes on alone", async () => {
  const forbidding = { ...ISOLATION, "Content-Security-Policy": "worker-src 'none'" };
  for (const [headers, why] of [
    [{}, /one thread.*not cross-origin isolated/],
    [forbidding, /one thread.*a worker did not start/],
  ]) {
    const { url } = browser.server.mount(WEB, { headers });
    const found = await browser.visit(`${url}test/support/blank.html`, (page) =>
      page.evaluate(async () => {
        const engine = await (await import("../../dist/index.js")).createEngine({ threads: 2 });
        const head = { bytes: new Float32Array(20000 * 64).fill(1), format: "f32", rows: 20000, width: 64 };
        const logits = await (await engine.loadTables({ head })).project(new Float32Array(64).fill(2));
        return { ...engine.info, logits: [...new Set(logits)] };
      }),
    );
    assert.deepEqual([found.threads, found.logits], [1, [128]]);
    assert.match(found.reason, why);
  }
});
