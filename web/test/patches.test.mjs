// The assumptions of scripts/patches.mjs. What the hooks are for is tested in adoption.test.mjs, and threads in
// threads.test.mjs.

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { withHooks, withTlsAlignment } from "../scripts/patches.mjs";
import { WEB } from "./support/browser.mjs";

/** Without its comments. */
const scriptOf = (build) => readFileSync(join(WEB, "wasm", `${build}.js`), "utf8").replace(/\/\*\*.*?\*\//gs, "");

/** A module with a stack pointer, and a second global that it exports. */
function exporting(name, value) {
  const globals = [2, ...[0x7f, 1, 0x41, 0x80, 0x80, 0xc0, 0, 0x0b], ...[0x7f, 0, 0x41, value, 0x0b]];
  const exports = [1, name.length, ...Buffer.from(name), 3, 1];
  return Buffer.from([
    0,
    ...Buffer.from("asm"),
    1,
    0,
    0,
    0,
    6,
    globals.length,
    ...globals,
    7,
    exports.length,
    ...exports,
  ]);
}

test("an alignment of 0 becomes 1, and a wasm that has thread-locals or no alignment fails the build", () => {
  const { exports } = new WebAssembly.Instance(new WebAssembly.Module(withTlsAlignment(exporting("__tls_align", 0))));
  assert.equal(exports.__tls_align.value, 1);
  assert.throws(() => withTlsAlignment(exporting("__tls_align", 8)), /`__tls_align` of 0/);
  assert.throws(() => withTlsAlignment(exporting("__tls_size", 0)), /`__tls_align` of 0/);
});

test("a script that lacks a hook's place, or has it twice, fails the build", () => {
  const [gpu, exports] = ["const ret = arg0.gpu;", "wasm = instance.exports;"];
  assert.throws(() => withHooks(gpu), /instance\.exports;` 0 times/);
  assert.throws(() => withHooks(gpu + gpu + exports), /arg0\.gpu;` 2 times/);
});

test("the built scripts reach a GPU and the wasm's exports only through the hooks", () => {
  for (const script of ["bookend", "relaxed"].map(scriptOf)) {
    assert.deepEqual(script.match(/\w+\.gpu\b/g), ["hooks.gpu"]);
    assert.deepEqual(script.match(/\S*\.exports\b\S*/g), ["hooks.watch(instance.exports);"]);
  }
});

test("the code that workers run names nothing of the standard library that is for one thread", () => {
  const forOneThread = /\b(Mutex|RwLock|Condvar|Once|OnceLock|LazyLock|thread_local|HashMap|HashSet|Instant)\b/g;
  const files = ["../kernels/src", "../src/cpu"].flatMap((folder) =>
    readdirSync(join(WEB, folder), { recursive: true })
      .filter((name) => name.endsWith(".rs"))
      .map((name) => join(WEB, folder, name)),
  );
  const found = files.flatMap((path) => {
    const [code] = readFileSync(path, "utf8")
      .replace(/\/\/.*/g, "")
      .split("mod tests {");
    return (code.match(forOneThread) ?? []).map((name) => `${name} in ${path}`);
  });
  assert.deepEqual([files.length > 0, found], [true, []]);
});
