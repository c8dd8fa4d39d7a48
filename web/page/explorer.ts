// Opening a visitor's model, and showing its tables and where they went.

import { messageOf } from "../src/error.js";
import { type Engine, type ModelSource, type Progress, readTokens, type Vocabulary } from "../src/index.js";
import type { Calculator } from "./calculator.js";
import { byId, bytes, figure, make, onSubmit, say, table, tile } from "./dom.js";
import { startNeighbours } from "./neighbours.js";

type Outcome = [text: string, isError?: boolean];

function facts(name: string, { model, placement }: Vocabulary): HTMLElement[] {
  const ends = [["Embedding", model.embedding] as const, ["Head", model.head] as const];
  const rows = ends.flatMap(([name, end]) =>
    end ? [[name, `${end.rows} × ${end.width}`, end.format, bytes(end.bytes), figure(end.scale), end.tensor]] : [],
  );
  const { head } = model;
  const extras = [
    head?.bias && "The head has a bias.",
    head?.softCap && `Logits are capped at ${head.softCap}.`,
    head && head.tokens < head.rows && `${head.rows - head.tokens} rows are padding.`,
    `Placement: ${placement.reasons.join("; ")}.`,
  ];
  const where = placement.tier === "device" ? "in the GPU's buffers" : "in wasm's memory";
  return [
    make("h3", "", name),
    make(
      "div",
      "tiles",
      tile("family", model.family ?? "unknown"),
      tile("tables", model.tied ? "tied" : "untied"),
      tile(where, bytes(placement.gpuBytes + placement.wasmBytes)),
    ),
    table("Tables", ["Table", "Shape", "Format", "Size", "Scale", "Tensor"], rows),
    make("p", "status", extras.filter(Boolean).join(" ")),
    ...model.warnings.map((warning) => make("p", "status error", `Warning: ${warning}`)),
  ];
}

/** An address as people paste it. */
function direct(typed: string): string {
  const isLocal = /^(localhost|[\d.]+)(:\d+)?\//.test(typed);
  const startsWithHost = /^[\w-]+(\.[\w-]+)+(:\d+)?\//.test(typed);
  const url = isLocal ? `http://${typed}` : startsWithHost ? `https://${typed}` : typed;
  // A model's page on Hugging Face links to a file's viewer, not to the file.
  return url.replace(/^(https:\/\/huggingface\.co\/[^/]+\/[^/]+)\/blob\//, "$1/resolve/");
}

/** The tokens, and what to say of them. */
async function tokensOf(source: ModelSource, signal: AbortSignal): Promise<[string[], Outcome]> {
  try {
    const tokens = await readTokens(source, { signal });
    return [tokens, [tokens.length > 0 ? "Open." : "Open. It came with no tokenizer, so tokens go by id."]];
  } catch (thrown) {
    return [[], [`Open, but tokens go by id: ${messageOf(thrown)}`, true]];
  }
}

export function startExplorer(engine: Engine, calculator: Calculator): void {
  const [status, progress, cancel] = [
    byId("model-status"),
    byId<HTMLProgressElement>("model-progress"),
    byId("model-cancel"),
  ];
  const [drop, picker, neighbours] = [byId("drop"), byId<HTMLInputElement>("model-files"), startNeighbours()];
  let loading: AbortController | undefined;

  function onProgress({ task, done, total }: Progress): void {
    progress.value = done / total;
    say(status, `${task === "loading" ? "Loading" : "Comparing its two tables"}: ${bytes(done)} of ${bytes(total)}`);
  }

  async function show(source: ModelSource, name: string, signal: AbortSignal): Promise<Outcome> {
    let vocab = await engine.load(source, { signal, onProgress });
    const [{ model }, described] = [vocab, facts(name, vocab)];
    if ((!model.tied || model.warnings.length > 0) && model.embedding) {
      // Rows of two tables cannot be compared, so the embedding serves as the head too. No scale changes a neighbour.
      await vocab.dispose();
      const { tensor, scale } = model.embedding;
      const stated = { embeddingName: tensor, headName: tensor, embeddingScale: scale, logitScale: 1, softCap: 0 };
      vocab = await engine.load(source, { signal, onProgress, ...stated });
    }
    const [tokens, outcome] = await tokensOf(source, signal);
    void (signal.aborted && vocab.dispose());
    signal.throwIfAborted();
    byId("model-facts").replaceChildren(...described);
    neighbours.show(vocab, tokens);
    calculator.useModel(model);
    return outcome;
  }

  async function open(source: ModelSource, name: string): Promise<void> {
    loading?.abort();
    const ours = new AbortController();
    loading = ours;
    [progress.hidden, cancel.hidden, progress.value, status.ariaBusy] = [false, false, 0, "true"];
    say(status, "Reading the header…");
    byId("model-facts").replaceChildren();
    neighbours.clear();
    const outcome = await show(source, name, ours.signal).catch(
      (thrown: unknown): Outcome => (ours.signal.aborted ? ["Cancelled."] : [messageOf(thrown), true]),
    );
    if (loading === ours) {
      if (document.activeElement === cancel) {
        byId("model-url").focus();
      }
      [progress.hidden, cancel.hidden, status.ariaBusy] = [true, true, "false"];
      say(status, ...outcome);
    }
  }

  function openFiles(files: FileList | null | undefined): void {
    if (files?.length) {
      void open([...files], Array.from(files, (file) => file.name).join(", "));
      // A browser sends no event for a file that the input already has.
      picker.value = "";
    }
  }

  onSubmit("model-form", () => {
    const url = direct(byId<HTMLInputElement>("model-url").value.trim());
    // A query may hold a signature.
    void open(url, url.replace(/[?#].*/, ""));
  });
  openFiles(picker.files);
  cancel.addEventListener("click", () => loading?.abort());
  picker.addEventListener("change", () => openFiles(picker.files));
  // A file that is dropped anywhere else would replace the page.
  for (const name of ["dragover", "dragleave", "drop"] as const) {
    document.addEventListener(name, (event) => {
      if (event.dataTransfer?.types.includes("Files")) {
        event.preventDefault();
        drop.classList.toggle("over", name === "dragover");
        openFiles(name === "drop" ? event.dataTransfer.files : undefined);
      }
    });
  }
}
