// Runs the model, away from the page's thread.

import { Tokenizer } from "@huggingface/tokenizers";
import { openModel } from "bookend/onnx";
import * as ort from "onnxruntime-web/webgpu";

export type Request = { say: string; temperature: number } | "stop";
export type Report = { ready: string } | { text: string; tokensPerSecond?: number } | { error: string } | "done";

const END_OF_TURN = 2;
/** That of its chat template. With another, so small a model answers worse. */
const SYSTEM = "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face";
/** The page names this worker for the device that it wants. */
const device = (["gpu", "cpu"] as const).find((name) => name === self.name) ?? "auto";

const report = (message: Report): void => postMessage(message);
const fetchJson = async (url: string): Promise<object> => (await fetch(url)).json();

async function start(): Promise<void> {
  const tokenizer = new Tokenizer(
    await fetchJson("/stock/tokenizer.json"),
    await fetchJson("/stock/tokenizer_config.json"),
  );
  const model = await openModel(ort, {
    layers: "/layers/model.onnx",
    session: { externalData: [{ path: "model.onnx.data", data: "/layers/model.onnx.data" }] },
    headSize: 64,
    tables: "/stock/model.onnx",
    // SmolLM2 has no padding rows to find.
    load: { tokenizer: false },
    device,
  });
  const history = tokenizer.encode(SYSTEM).ids;

  async function answer(say: string, temperature: number, signal: AbortSignal): Promise<void> {
    history.push(...tokenizer.encode(`<|im_end|>\n<|im_start|>user\n${say}<|im_end|>\n<|im_start|>assistant\n`).ids);
    const sampling = { temperature, topK: 40, topP: 0.95, seed: -1 };
    const reply: number[] = [];
    let firstAt = 0;
    for await (const token of model.generate(history, { sampling, stop: [END_OF_TURN], maxTokens: 512, signal })) {
      history.push(token);
      reply.push(token);
      // The first token's time is the prompt's.
      firstAt ||= performance.now();
      const tokensPerSecond =
        reply.length > 1 ? (1000 * (reply.length - 1)) / (performance.now() - firstAt) : undefined;
      report({ text: tokenizer.decode(reply), tokensPerSecond });
    }
  }

  let stopper = new AbortController();
  addEventListener("message", async ({ data }: MessageEvent<Request>) => {
    if (data === "stop") {
      return stopper.abort();
    }
    stopper = new AbortController();
    const { signal } = stopper;
    await answer(data.say, data.temperature, signal).catch(
      (thrown) => signal.aborted || report({ error: String(thrown) }),
    );
    report("done");
  });
  const { backend, name, threads } = model.engine.info;
  report({
    ready: backend === "webgpu" ? `WebGPU, on ${name}` : `wasm, on ${threads} thread${threads > 1 ? "s" : ""}`,
  });
}

start().catch((thrown) => report({ error: String(thrown) }));
