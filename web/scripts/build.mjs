// @ts-check
// Builds the package into dist/ and wasm/, and with --page, the page into site/ too. Needs Node.js and Rust.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, existsSync, readFileSync, rmSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";

const TARGET = "wasm32-unknown-unknown";
const MOST_GZIPPED = 500_000;
const root = fileURLToPath(new URL("../..", import.meta.url));
const web = join(root, "web");

/** @type {(command: string, ...args: string[]) => void} */
const run = (command, ...args) => void execFileSync(command, args, { cwd: web, stdio: "inherit" });

/** @type {(command: string, ...args: string[]) => string} */
const ask = (command, ...args) => execFileSync(command, args, { cwd: web, encoding: "utf8" }).trim();

/** @type {string} */
const built = JSON.parse(ask("cargo", "metadata", "--no-deps", "--format-version", "1")).target_directory;
const hasTarget = existsSync(ask("rustc", "--print", "target-libdir", "--target", TARGET));

/** @param {string} name Of a feature, and of its profile. */
async function compile(name) {
  const args = ["rustc", "--locked", "--lib", "--crate-type", "cdylib", "--profile", name, "--target", TARGET];
  args.push("--no-default-features", "--features", name, "--");
  // rustc's own levels for size never unroll, which leaves the kernels' sums in memory, and them five times as slow.
  const llvm = ["force-attribute=optsize", "force-attribute=minsize", "unroll-threshold=300", "inline-threshold=20"];
  args.push(...llvm.map((flag) => `-Cllvm-args=-${flag}`));
  // The file and the line of each possible panic would be a twentieth of the download. Its message stays.
  args.push("-Zlocation-detail=none");
  const crates = join(process.env.CARGO_HOME ?? join(homedir(), ".cargo"), "registry");
  const flags = ["-Ctarget-feature=+simd128", `--remap-path-prefix=${crates}=`];
  const env = { ...process.env, RUSTC_BOOTSTRAP: "bookend", CARGO_ENCODED_RUSTFLAGS: flags.join("\x1f") };
  const [command, start] = hasTarget ? ["cargo", []] : ["bash", ["scripts/cross-cargo", TARGET]];
  const [status] = await once(spawn(command, [...start, ...args], { cwd: root, env, stdio: "inherit" }), "exit");
  if (status !== 0) {
    throw new Error("cargo failed");
  }
}

/** @type {(name: string, folder: string) => void} */
function bind(name, folder) {
  // The generator must be the library's own version, so it is installed beside the build.
  const version = /name = "wasm-bindgen"\s+version = "(.+)"/.exec(
    readFileSync(join(web, "../Cargo.lock"), "utf8"),
  )?.[1];
  const tool = join(built, `wasm-bindgen-${version}`);
  if (!existsSync(join(tool, "bin"))) {
    run("cargo", "install", `wasm-bindgen-cli@${version}`, "--bin", "wasm-bindgen", "--debug", "--root", tool);
  }
  const flags = ["--target", "web", "--out-dir", folder, "--remove-producers-section"];
  run(join(tool, "bin", "wasm-bindgen"), ...flags, join(built, TARGET, name, "bookend.wasm"));
  // wasm-bindgen orders functions by size. By name, like ones lie together, and compress better.
  // Its -O levels make the file smaller and its gzip larger, so only a few local passes run.
  const wasm = join(folder, "bookend_bg.wasm");
  const features = ["simd", "bulk-memory", "nontrapping-float-to-int", "sign-ext", "reference-types", "multivalue"];
  const passes = features.map((feature) => `--enable-${feature}`);
  passes.push("--optimize-instructions", "--precompute", "--remove-unused-brs", "--vacuum");
  passes.push("--duplicate-function-elimination", "--reorder-functions-by-name", "--strip-debug");
  run(process.execPath, "node_modules/binaryen/bin/wasm-opt", ...passes, wasm, "-o", wasm);
}

const withPage = process.argv.includes("--page");
if (!existsSync(join(web, "node_modules"))) {
  execFileSync("npm", ["ci"], { cwd: web, stdio: "inherit", shell: process.platform === "win32" });
}
if (!hasTarget) {
  // Any toolchain is installed once, before two builds ask for it.
  run("bash", "../scripts/cross-cargo", TARGET, "--version");
}
await Promise.all((withPage ? ["web", "page"] : ["web"]).map(compile));
for (const folder of ["dist", "wasm", "site"]) {
  rmSync(join(web, folder), { recursive: true, force: true });
}
bind("web", "wasm");
run(process.execPath, "node_modules/typescript/bin/tsc", "-p", ".");
if (withPage) {
  bind("page", "site/wasm");
  run(process.execPath, "node_modules/typescript/bin/tsc", "-p", "page");
  for (const file of ["index.html", "style.css"]) {
    cpSync(join(web, "page", file), join(web, "site", file));
  }
}

const gzipped = gzipSync(readFileSync(join(web, "wasm", "bookend_bg.wasm"))).length;
console.log(`The wasm is ${gzipped} bytes gzipped.`);
if (gzipped > MOST_GZIPPED) {
  throw new Error(`that is past the limit of ${MOST_GZIPPED}`);
}
