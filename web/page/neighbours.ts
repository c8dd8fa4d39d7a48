// A token's nearest neighbours: a gather, then a projection through the same table.

import { messageOf } from "../src/error.js";
import type { Vocabulary } from "../src/index.js";
import { byId, figure, make, onSubmit, say } from "./dom.js";

const SHOWN = 15;
const LONGEST = 80;
/** The rows that give the mean, and the best by their products that are ranked again. */
const SAMPLED = 400;

/** GPT-2's tokenizers spell each byte as a printable character: its own if it has one, and else the next from U+0100. */
const BYTE_OF = (() => {
  let next = 0x100;
  const isPrintable = (byte: number): boolean => (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte !== 0xad);
  return new Map(
    Array.from({ length: 256 }, (_, byte) => [String.fromCharCode(isPrintable(byte) ? byte : next++), byte]),
  );
})();

/** Tokens as people write them. One that is part of a character keeps the tokenizer's spelling. */
function readable(tokens: string[]): string[] {
  const decoder = new TextDecoder("utf-8", { fatal: true });
  const fromBytes = (token: string): string => {
    const bytes = Array.from(token, (character) => BYTE_OF.get(character) ?? -1);
    try {
      return bytes.includes(-1) ? token : decoder.decode(new Uint8Array(bytes));
    } catch {
      return token;
    }
  };
  return tokens.map(tokens.includes("Ġthe") ? fromBytes : (token) => token.replaceAll("▁", " "));
}

/** Rows share a large common part, and rare tokens have long rows. So the mean is taken off, and cosines rank them. */
async function nearest(vocab: Vocabulary, id: number): Promise<{ id: number; score: number }[]> {
  const { embedding } = vocab.model;
  const width = embedding?.width ?? vocab.model.width;
  const spread = Array.from({ length: SAMPLED }, (_, at) => Math.floor((at * (embedding?.rows ?? 0)) / SAMPLED));
  const [row, sample] = [await vocab.embed([id]), await vocab.embed(spread)];
  const mean = row.map(
    (_, column) => spread.reduce((sum, _, at) => sum + (sample[at * width + column] ?? 0), 0) / SAMPLED,
  );
  const centred = (row: Float32Array): Float32Array => row.map((value, column) => value - (mean[column] ?? 0));
  const dot = (a: Float32Array, b: Float32Array): number => a.reduce((sum, value, at) => sum + value * (b[at] ?? 0), 0);
  const query = centred(row);
  const found = (await vocab.candidates(query, SAMPLED)).filter((each) => each.id !== id);
  const rows = await vocab.embed(found.map(({ id }) => id));
  const scored = found.map(({ id }, at) => {
    const other = centred(rows.subarray(at * width, (at + 1) * width));
    return { id, score: dot(query, other) / Math.sqrt(dot(query, query) * dot(other, other)) || 0 };
  });
  return scored.sort((a, b) => b.score - a.score);
}

export interface Neighbours {
  /** The vocabulary's head is its embedding. It is disposed of by the next call. */
  show(vocab: Vocabulary, tokens: string[]): void;
  clear(): void;
}

export function startNeighbours(): Neighbours {
  const [input, status, list] = [byId<HTMLInputElement>("token"), byId("token-status"), byId("token-list")];
  let model: { vocab: Vocabulary; tokens: string[] } | undefined;

  const name = (id: number): string =>
    model?.tokens[id] ? JSON.stringify(model.tokens[id].slice(0, LONGEST)) : `#${id}`;

  function idOf(text: string, tokens: string[]): number {
    const number = (tokens.length > 0 ? /^#(\d+)$/ : /^#?(\d+)$/).exec(text.trim())?.[1];
    // Most words are tokens with the space before them.
    const spellings = [` ${text}`, text, ` ${text.trim()}`, text.trim()];
    const id = number ? Number(number) : spellings.map((text) => tokens.indexOf(text)).find((id) => id >= 0);
    if (id === undefined) {
      throw new Error(`${JSON.stringify(text)} is not one token. Try a shorter word, or an id such as #100.`);
    }
    return id;
  }

  async function find(text: string): Promise<void> {
    const asked = model;
    try {
      const id = asked && idOf(text, asked.tokens);
      const found = asked && id !== undefined ? await nearest(asked.vocab, id) : [];
      const item = ({ id, score }: (typeof found)[number]): HTMLElement => {
        const button = make("button", "", make("bdi", "", name(id)), make("small", "", `#${id} · ${figure(score)}`));
        button.addEventListener("click", () => void find(`#${id}`).then(() => list.querySelector("button")?.focus()));
        return make("li", "", button);
      };
      if (id !== undefined && model === asked) {
        list.replaceChildren(...found.slice(0, SHOWN).map(item));
        say(status, `Nearest to ${name(id)}, token ${id}, by cosine:`);
      }
    } catch (thrown) {
      if (model === asked) {
        list.replaceChildren();
        say(status, messageOf(thrown), true);
      }
    }
  }

  function clear(): void {
    void model?.vocab.dispose();
    model = undefined;
    byId("neighbours").hidden = true;
    list.replaceChildren();
    say(status, "");
  }

  onSubmit("token-form", () => void find(input.value));
  return {
    clear,
    show(vocab, tokens) {
      clear();
      model = { vocab, tokens: readable(tokens) };
      byId("neighbours").hidden = false;
      input.value = model.tokens.includes(" king") ? "king" : "#1";
      void find(input.value);
    },
  };
}
