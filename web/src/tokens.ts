import { BookendError, messageOf, ours } from "./error.js";
import { faultSignal, until } from "./fault.js";
import { Files } from "./files.js";
import type { FetchOptions, LoadOptions, ModelSource, WasmOptions } from "./types.js";
import { startWasm, wasm } from "./wasm.js";

const MOST_BYTES = 256 << 20;
const MOST_TOKENS = 1 << 24;

interface Tokenizer {
  added_tokens?: { id: number; content: string }[];
  model: { vocab: Record<string, number> | [string, number][] };
}

function listed({ added_tokens, model: { vocab } }: Tokenizer): string[] {
  const tokens: string[] = [];
  const pairs = Array.isArray(vocab) ? vocab.map(([text], id) => [text, id] as const) : Object.entries(vocab);
  for (const [text, id] of [...pairs, ...(added_tokens ?? []).map(({ content, id }) => [content, id] as const)]) {
    if (Number.isInteger(id) && id >= 0 && id < MOST_TOKENS) {
      tokens[id] = String(text);
    }
  }
  return Array.from(tokens, (text) => text ?? "");
}

async function read(files: Files): Promise<string[]> {
  const weights = files.main ?? files.names()?.find((name) => /\.gguf$/i.test(name));
  const inHeader =
    weights === undefined || /\.(json|safetensors|onnx)$/i.test(weights) ? [] : await wasm.ggufTokens(files, weights);
  const folders = files.main?.startsWith("onnx/") ? ["onnx/", ""] : [""];
  const names = folders.flatMap((folder) => [`${folder}tokenizer.json`, `${folder}vocab.json`]);
  for (const name of inHeader.length > 0 ? [] : names) {
    const bytes = await files.whole(name, MOST_BYTES);
    try {
      if (bytes) {
        const json = JSON.parse(new TextDecoder().decode(bytes));
        return listed(name.endsWith("vocab.json") ? { model: { vocab: json } } : json);
      }
    } catch (thrown) {
      throw new BookendError("model", `${name} is damaged: ${messageOf(thrown)}`);
    }
  }
  return inHeader;
}

/**
 * The text of each token, by id, as the tokenizer spells it: from a GGUF header, `tokenizer.json` or `vocab.json`.
 * Empty if the model has none of those.
 */
export async function readTokens(
  source: ModelSource,
  options: FetchOptions & WasmOptions & Pick<LoadOptions, "absent"> = {},
): Promise<string[]> {
  const files = new Files(source, options.absent);
  await startWasm(options);
  return until(
    faultSignal,
    files.during(options, () => read(files)),
  ).catch((thrown: unknown) => Promise.reject(ours(thrown)));
}
