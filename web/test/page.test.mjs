// The page, as a visitor uses it. With SCREENSHOTS set to a folder, it leaves pictures there.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { Browser } from "./support/browser.mjs";
import { noise } from "./support/in_page.mjs";
import { bytesOf, gguf, native, smolLm2 } from "./support/models.mjs";

const SCREENS = { laptop: { width: 1280, height: 800 }, phone: { width: 375, height: 740 } };

let browser;
before(async () => {
  browser = await Browser.start({ webgpu: true });
});
after(() => browser.stop());

function onPage(use) {
  return browser.visit(`${browser.web}site/index.html`, async (page) => {
    await page.locator("#size-table table").waitFor();
    await use(page);
  });
}

async function tabTo(page, id) {
  for (let presses = 0; (await page.evaluate(() => document.activeElement.id)) !== id; presses++) {
    assert.ok(presses < 60, `Tab does not reach #${id}`);
    await page.keyboard.press("Tab");
  }
}

async function assertFits(page, name) {
  for (const [screen, size] of Object.entries(SCREENS)) {
    await page.setViewportSize(size);
    await page.emulateMedia({ colorScheme: screen === "phone" ? "dark" : "light" });
    await (process.env.SCREENSHOTS &&
      page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}-${screen}.png`), fullPage: true }));
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), size.width, screen);
  }
}

test("the benchmark runs from the keyboard, and saves the command's JSON", () =>
  onPage(async (page) => {
    await tabTo(page, "bench-seconds");
    await page.keyboard.press("Home");
    await tabTo(page, "bench-run");
    await page.keyboard.press("Enter");
    await page.locator("#bench-save:enabled, #bench-status.error").waitFor();
    assert.match(await page.textContent("#bench-status"), /^Done/);
    await tabTo(page, "bench-save");
    const [download] = await Promise.all([page.waitForEvent("download"), page.keyboard.press("Enter")]);
    const saved = JSON.parse(readFileSync(await download.path(), "utf8"));
    const command = native(
      ..."bench --device cpu --shape 64x256 --format f16 --op project --batch 1 --time-limit 1 --json".split(" "),
    );
    const keys = (report) =>
      [report, report.system, report.devices[0], report.results[0]].map((part) => Object.keys(part).sort());
    assert.deepEqual(keys(saved), keys(command));
    assert.deepEqual(
      saved.skipped.filter((each) => each.failed),
      [],
    );
    assert.deepEqual(saved.devices.map(({ backend, error }) => [backend, error]).sort(), [
      ["simd128", null],
      ["webgpu", null],
    ]);
    assert.deepEqual([...new Set(saved.results.map((result) => result.device_index))].sort(), [0, 1]);
    const ones = saved.results.filter(({ op, batch }) => op === "project" && batch === 1);
    assert.equal(await page.locator(".bars .fill").count(), ones.length);
    const isLabelled = /software adapter/.test(await page.textContent("#bench-results"));
    assert.equal(
      isLabelled,
      saved.devices.some(({ kind }) => kind === "software"),
    );
    await assertFits(page, "benchmark");
  }));

test("a model's URL shows its tables and a token's neighbours", () =>
  onPage(async (page) => {
    const { url } = browser.server.mount(smolLm2());
    await page.fill("#model-url", `${url}missing.gguf`);
    await page.keyboard.press("Enter");
    assert.match(await page.textContent("#model-status.error"), /404/);
    await page.fill("#model-url", `${url}model.safetensors`);
    await page.keyboard.press("Enter");
    await page.locator("#token-list button").first().waitFor();
    assert.match(await page.textContent("#model-facts"), /llama.*tied.*49152 × 576bf1656\.6 MB.*embed_tokens/);
    assert.match(await page.textContent("#token-list"), /" queen"/);
    await tabTo(page, "token");
    await page.keyboard.type("Monday");
    await page.keyboard.press("Enter");
    await page.locator("#token-status", { hasText: "Monday" }).waitFor();
    assert.match(await page.textContent("#token-list"), /" Tuesday"/);
    assert.equal(await page.inputValue("#size-rows"), "49152");
    await assertFits(page, "model");
  }));

test("text in a dropped file stays text", () =>
  onPage(async (page) => {
    const tokens = ["a", "b", "<b>bold</b>", "<img src=x>", "&amp;", "x".repeat(500)];
    await page.evaluate(
      (bytes) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], "model.gguf"));
        document
          .getElementById("drop")
          .dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
      },
      [...gguf(0, [6, 32], bytesOf(noise(6 * 32)), tokens)],
    );
    await page.locator("#token-list button").first().waitFor();
    const shown = await page.locator("#token-list bdi").allTextContents();
    assert.deepEqual(
      tokens.slice(2, 5).filter((token) => !shown.includes(`"${token}"`)),
      [],
    );
    await page.setInputFiles("#model-files", {
      name: "<i>notes<i>.gguf",
      mimeType: "text/plain",
      buffer: Buffer.from("no model at all"),
    });
    assert.match(await page.textContent("#model-status.error"), /<i>notes<i>\.gguf/);
    assert.equal(await page.locator("#token-list bdi *, #model img, #model i").count(), 0);
    await assertFits(page, "text");
  }));

test("the calculator follows the shape, the format and tying", () =>
  onPage(async (page) => {
    const answers = () => page.locator("#size-answer b").allTextContents();
    assert.deepEqual(await answers(), ["525 MB", "526 MB", "5.26 ms", "190"]);
    await page.fill("#size-rows", "32000");
    await page.fill("#size-width", "4096");
    await page.selectOption("#size-format", "q8_0");
    await page.fill("#size-bandwidth", "50");
    await page.uncheck("#size-tied");
    // 32000 x 4096 x 34 / 32 bytes.
    assert.deepEqual(await answers(), ["279 MB", "139 MB", "2.79 ms", "359"]);
    await page.fill("#size-width", "0");
    assert.match(await page.textContent("#size-answer .error"), /^Width/);
  }));
