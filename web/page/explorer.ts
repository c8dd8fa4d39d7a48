// Opening a visitor's model, and showing its tables and where they went.

import { messageOf } from "../src/error.js";
import { type Engine, type ModelSource, type Progress, readTokens, type Vocabulary } from "../src/index.js";
import type { Calculator } from "./calculator.js";
import { byId, bytes, figure, make, onSubmit, say, table, tile } from "./dom.js";
import { startNeighbours } from "./neighbours.js";

function facts({ model, placement }: Vocabulary): HTMLElement[] {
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

export function startExplorer(engine: Engine, calculator: Calculator): void {
  const [status, progress, cancel] = [
    byId("model-status"),
    byId<HTMLProgressElement>("model-progress"),
    byId("model-cancel"),
  ];
  const [drop, picker, showNeighbours] = [byId("drop"), byId<HTMLInputElement>("model-files"), startNeighbours()];
  let loading: AbortController | undefined;
  let shown: Vocabulary | undefined;

  function onProgress({ task, done, total }: Progress): void {
    progress.value = done / total;
    say(status, `${task === "loading" ? "Loading" : "Comparing its two tables"}: ${bytes(done)} of ${bytes(total)}`);
  }

  async function open(source: ModelSource): Promise<void> {
    loading?.abort();
    const ours = new AbortController();
    loading = ours;
    [progress.hidden, cancel.hidden, progress.value, status.ariaBusy] = [false, false, 0, "true"];
    say(status, "Reading the header…");
    let outcome: [text: string, isError?: boolean];
    try {
      const vocab = await engine.load(source, { signal: ours.signal, onProgress });
      const tokens = await readTokens(source, { signal: ours.signal }).catch(() => []);
      void (ours.signal.aborted ? vocab : shown)?.dispose();
      ours.signal.throwIfAborted();
      shown = vocab;
      byId("model-facts").replaceChildren(...facts(vocab));
      showNeighbours(vocab, tokens);
      calculator.useModel(vocab.model);
      outcome = [tokens.length > 0 ? "Open." : "Open. It came with no tokenizer that can be read, so tokens go by id."];
    } catch (thrown) {
      outcome = ours.signal.aborted ? ["Cancelled."] : [messageOf(thrown), true];
    }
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
      void open([...files]);
    }
  }

  // A model's page on Hugging Face links to a file's viewer, not to the file.
  const direct = (url: string): string =>
    url.trim().replace(/^(https:\/\/huggingface\.co\/[^/]+\/[^/]+)\/blob\//, "$1/resolve/");
  onSubmit("model-form", () => void open(direct(byId<HTMLInputElement>("model-url").value)));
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
