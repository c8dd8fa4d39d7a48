// @ts-check
// Exports SmolLM2 in 4 bits with onnxruntime-genai's builder, once: the stock graph, and its layers alone.
//
// The builder needs PyTorch. It goes into a virtual environment of its own, over whatever `$PYTHON` (or python3) has.

import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, renameSync, rmSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

const MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct";
const PACKAGES = ["onnxruntime-genai==0.18.0", "onnx==1.24.0", "onnx-ir==1.2.0", "transformers==5.27.1", "torch"];
const GRAPHS = { stock: [], layers: ["exclude_embeds=true", "exclude_lm_head=true"] };

const cache = join(process.env.XDG_CACHE_HOME ?? join(homedir(), ".cache"), "bookend");
/** It has a folder for each graph. */
export const FOLDER = join(cache, "smollm2-onnx");

/**
 * The builder logs each tensor, so a command's output shows only in its error.
 * @type {(command: string, ...args: string[]) => void}
 */
const run = (command, ...args) =>
  void execFileSync(command, args, { stdio: "pipe", encoding: "utf8", maxBuffer: 2 ** 28 });

export function exportModel() {
  if (Object.keys(GRAPHS).every((name) => existsSync(join(FOLDER, name)))) {
    return;
  }
  console.log(`Exporting ${MODEL} to ${FOLDER}. That takes some minutes, the first time only.`);
  const [isWindows, work] = [process.platform === "win32", join(cache, "onnx-export")];
  run(
    process.env.PYTHON ?? (isWindows ? "python" : "python3"),
    "-m",
    "venv",
    "--clear",
    "--system-site-packages",
    work,
  );
  const python = join(work, isWindows ? "Scripts" : "bin", "python");
  run(python, "-m", "pip", "install", "--quiet", ...PACKAGES);
  mkdirSync(FOLDER, { recursive: true });
  for (const [name, options] of Object.entries(GRAPHS)) {
    const flags = ["-m", MODEL, "-p", "int4", "-e", "cpu", "-c", join(work, "downloads"), "-o", join(work, name)];
    run(python, "-m", "onnxruntime_genai.models.builder", ...flags, "--extra_options", "hf_token=false", ...options);
    rmSync(join(FOLDER, name), { recursive: true, force: true });
    renameSync(join(work, name), join(FOLDER, name));
  }
  rmSync(work, { recursive: true });
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  exportModel();
}
