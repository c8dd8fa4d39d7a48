// @ts-check
// Builds the package into dist/ and wasm/, and with --page, the page into site/ too. Needs Node.js and Rust.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, cpSync, existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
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

/** @typedef {{ name: string, suffix: string, flags: string[] }} Build Its files' name, and its profile's suffix. */

const SHARED_MEMORY = ["shared-memory", "import-memory", `max-memory=${2 ** 32}`, "no-check-features"];
/** wasm-bindgen gives each thread its stack with these. */
const FOR_THREADS = ["__wasm_init_tls", "__tls_size", "__tls_align", "__tls_base", "__heap_base"].map(
  (name) => `export=${name}`,
);

/** @type {Build[]} */
const BUILDS = [
  { name: "bookend", suffix: "", flags: [] },
  // Only our own crate gets these features. src/threads/workers.rs says what follows from that.
  {
    name: "relaxed",
    suffix: "-relaxed",
    flags: [
      "-Ctarget-feature=+relaxed-simd,+atomics",
      ...[...SHARED_MEMORY, ...FOR_THREADS].map((flag) => `-Clink-arg=--${flag}`),
    ],
  },
];

/** @type {(feature: string, build: Build) => Promise<void>} */
async function compile(feature, build) {
  const args = ["rustc", "--locked", "--lib", "--crate-type", "cdylib", "--profile", feature + build.suffix];
  args.push("--target", TARGET, "--no-default-features", "--features", feature, "--", ...build.flags);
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

/**
 * Gives wasm-bindgen's script the `hooks` that src/lease.ts and src/wasm.ts need, as it has none.
 * @param {string} stem Of its path.
 */
function addHooks(stem) {
  let script = readFileSync(`${stem}.js`, "utf8");
  for (const [from = "", to = ""] of [
    ["const ret = arg0.gpu;", "const ret = hooks.gpu;"],
    ["wasm = instance.exports;", "wasm = hooks.watch(instance.exports);\n    hooks.module = module;"],
  ]) {
    if (script.split(from).length !== 2) {
      throw new Error(`${stem}.js should have \`${from}\` once`);
    }
    script = script.replace(from, to);
  }
  writeFileSync(`${stem}.js`, `${script}\nexport const hooks = { watch: (exports) => exports };\n`);
  const members = "gpu?: object; module: WebAssembly.Module; watch(exports: WebAssembly.Exports): WebAssembly.Exports";
  appendFileSync(`${stem}.d.ts`, `\nexport const hooks: { ${members} };\n`);
}

/** @type {(feature: string, build: Build, folder: string) => void} */
function bind(feature, { name, suffix }, folder) {
  // The generator must be the library's own version, so it is installed beside the build.
  const version = /name = "wasm-bindgen"\s+version = "(.+)"/.exec(
    readFileSync(join(web, "../Cargo.lock"), "utf8"),
  )?.[1];
  const tool = join(built, `wasm-bindgen-${version}`);
  if (!existsSync(join(tool, "bin"))) {
    run("cargo", "install", `wasm-bindgen-cli@${version}`, "--bin", "wasm-bindgen", "--debug", "--root", tool);
  }
  const flags = ["--target", "web", "--out-dir", folder, "--out-name", name, "--remove-producers-section"];
  run(join(tool, "bin", "wasm-bindgen"), ...flags, join(built, TARGET, feature + suffix, "bookend.wasm"));
  addHooks(join(web, folder, name));
  // wasm-bindgen orders functions by size. By name, like ones lie together, and compress better.
  // Its -O levels make the file smaller and its gzip larger, so only a few local passes run.
  const wasm = join(folder, `${name}_bg.wasm`);
  const features = ["simd", "bulk-memory", "nontrapping-float-to-int", "sign-ext", "reference-types", "multivalue"];
  features.push(...(suffix ? ["relaxed-simd", "threads"] : []));
  const passes = features.map((feature) => `--enable-${feature}`);
  passes.push("--optimize-instructions", "--precompute", "--remove-unused-brs", "--vacuum");
  passes.push("--rse", "--dce", "--coalesce-locals", "--reorder-locals", "--optimize-level=2", "--shrink-level=2");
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
for (const feature of withPage ? ["web", "page"] : ["web"]) {
  await Promise.all(BUILDS.map((build) => compile(feature, build)));
}
for (const folder of ["dist", "wasm", "site"]) {
  rmSync(join(web, folder), { recursive: true, force: true });
}
for (const build of BUILDS) {
  bind("web", build, "wasm");
}
run(process.execPath, "node_modules/typescript/bin/tsc", "-p", ".");
if (withPage) {
  for (const build of BUILDS) {
    bind("page", build, "site/wasm");
  }
  run(process.execPath, "node_modules/typescript/bin/tsc", "-p", "page");
  for (const file of ["index.html", "style.css"]) {
    cpSync(join(web, "page", file), join(web, "site", file));
  }
}

for (const { name } of BUILDS) {
  const gzipped = gzipSync(readFileSync(join(web, "wasm", `${name}_bg.wasm`))).length;
  console.log(`${name}_bg.wasm is ${gzipped} bytes gzipped.`);
  if (gzipped > MOST_GZIPPED) {
    console.error(`That is past the limit of ${MOST_GZIPPED}.`);
    process.exitCode = 1;
  }
}
