import type { RawSlice, RawVocabulary } from "../wasm/bookend.js";
import { count, output, states, tokenIds } from "./arrays.js";
import { ensure, guarded } from "./error.js";
import { Sampler, samplerList } from "./sampler.js";
import type { Tables } from "./tables.js";
import type { Candidate, Counters, Drawn, GpuArray, Ids, ModelInfo, Placement } from "./types.js";

/** From an id, a logit and a log-probability for each. */
function listed(found: Float64Array): Candidate[] {
  return Array.from({ length: found.length / 3 }, (_, at) => {
    const [id = 0, logit = 0, logProb = 0] = found.subarray(3 * at);
    return { id, logit, logProb };
  });
}

/**
 * A model's two ends, ready to run.
 *
 * Calls on typed arrays run in the order that they are made, and copy their input at once. The `submit` calls take
 * buffers: each goes to the device's queue at once, after what the app has submitted, and nothing is read back.
 */
export class Vocabulary {
  readonly #tables: Tables;

  /** @internal */
  constructor(tables: Tables) {
    this.#tables = tables;
  }

  get model(): ModelInfo {
    return this.#tables.model;
  }

  get placement(): Placement {
    return this.#tables.placement;
  }

  get counters(): Counters {
    return JSON.parse(this.#tables.now().counters());
  }

  /** Each id's row times the embedding scale, as `[id][width]`. */
  async embed(ids: Ids, out?: Float32Array): Promise<Float32Array> {
    const checked = tokenIds(ids);
    const rows = output("rows", out, checked.length, this.model.width);
    await this.#tables.run((raw) => raw.embed(checked, rows));
    return rows;
  }

  /** The final logits, as `[state][row]`, of states that have had the model's final norm. */
  async project(hidden: ArrayLike<number>, out?: Float32Array): Promise<Float32Array> {
    const [values, batch] = states(hidden, this.model.width);
    const logits = output("logits", out, batch, this.model.rows);
    await this.#tables.run((raw) => raw.project(values, logits));
    return logits;
  }

  /** Draws the next token, and moves the sampler on a step. The logits stay where they are computed. */
  sample(hidden: ArrayLike<number>, sampler: Sampler): Promise<number>;
  /** Draws a token for each state, each by its own sampler, in one reading of the head. */
  sample(hidden: ArrayLike<number>, samplers: readonly Sampler[]): Promise<Uint32Array>;
  async sample(hidden: ArrayLike<number>, samplers: Sampler | readonly Sampler[]): Promise<unknown> {
    const [[values], list] = [states(hidden, this.model.width), samplerList(samplers)];
    const tokens = await this.#tables.run((raw) =>
      raw.sample(
        values,
        list.map((sampler) => sampler.raw.share()),
      ),
    );
    return Array.isArray(samplers) ? tokens : tokens[0];
  }

  /** The likeliest tokens after one state, best first: those that `sampler` could draw, or by default the model's own. */
  async candidates(hidden: ArrayLike<number>, most: number, sampler: Sampler = new Sampler({})): Promise<Candidate[]> {
    const values = this.#oneState(hidden, sampler);
    return listed(await this.#tables.run((raw) => raw.candidates(values, sampler.raw.share(), count("most", most))));
  }

  /** The best logits after one state, best first, under `sampler`'s bias, penalties and mask. They can be screened for. */
  async best(
    hidden: ArrayLike<number>,
    most: number,
    sampler: Sampler = new Sampler({}),
  ): Promise<Omit<Candidate, "logProb">[]> {
    const values = this.#oneState(hidden, sampler);
    const found = await this.#tables.run((raw) => raw.best(values, sampler.raw.share(), count("most", most)));
    return listed(found).map(({ id, logit }) => ({ id, logit }));
  }

  /**
   * Draws as `sample` does, and gives the token's log-probability and the `most` likeliest tokens, before top-k, top-p
   * and min-p. With screening they may all be too high by up to `error`; with none allowed they take the full scan.
   */
  async sampleWithLogProbs(hidden: ArrayLike<number>, sampler: Sampler, most = 0, error = 0): Promise<Drawn> {
    const values = this.#oneState(hidden, sampler);
    const found = await this.#tables.run((raw) =>
      raw.sampleWithLogProbs(values, sampler.raw.share(), count("most", most), error),
    );
    const [token, ...best] = listed(found) as [Candidate, ...Candidate[]];
    return { token, best };
  }

  #oneState(hidden: ArrayLike<number>, sampler: Sampler): Float32Array {
    const [values, batch] = states(hidden, this.model.width);
    ensure(
      batch === 1 && sampler instanceof Sampler,
      `expected one hidden state and one sampler, and there are ${batch} states`,
    );
    return values;
  }

  #submit(call: (raw: RawVocabulary, slice: (name: string, array: GpuArray) => RawSlice) => void): void {
    const raw = this.#tables.now();
    guarded(() => call(raw, (name, array) => this.#tables.session.device.slice(name, array)));
  }

  /** Gathers rows into a buffer, from ids that the app knows. */
  submitEmbed(call: { ids: Ids; rows: GpuArray }): void;
  /** The same from `count` u32 ids in a buffer. One past the table gives zeros, and sets bit 0 of `status`. */
  submitEmbed(call: { ids: GpuArray; count: number; rows: GpuArray }): void;
  submitEmbed({ ids, count: tokens, rows }: { ids: Ids | GpuArray; count?: number; rows: GpuArray }): void {
    this.#submit((raw, slice) =>
      tokens === undefined
        ? raw.submitEmbedIds(tokenIds(ids as Ids), slice("rows", rows))
        : raw.submitEmbed(slice("ids", ids as GpuArray), count("count", tokens), slice("rows", rows)),
    );
  }

  /** Projects `batch` states, one by default, to f32 logits. */
  submitProject({ hidden, batch = 1, logits }: { hidden: GpuArray; batch?: number; logits: GpuArray }): void {
    this.#submit((raw, slice) =>
      raw.submitProject(slice("hidden", hidden), count("batch", batch), slice("logits", logits)),
    );
  }

  /**
   * Draws a token for each sampler into row `position` of `tokens`, which are u32 as `[position][sampler]`. That row can
   * feed `submitEmbed`, and the rows before it count for the penalties. Where no token can be had, as from a NaN, the id
   * is 0xFFFFFFFF and bit 1 of `status` is set.
   */
  submitSample(call: {
    hidden: GpuArray;
    sampler: Sampler | readonly Sampler[];
    tokens: GpuArray;
    position?: number;
  }): void {
    const { hidden, sampler, tokens, position = 0 } = call;
    const samplers = samplerList(sampler).map((each) => each.raw.share());
    this.#submit((raw, slice) =>
      raw.submitSample(slice("hidden", hidden), samplers, slice("tokens", tokens), count("position", position)),
    );
  }

  /** One u32 of flags that the `submit` calls set, which the app may copy, bind or clear. Undefined on the CPU. */
  get status(): GPUBuffer | undefined {
    return this.#tables.now().status();
  }

  /** Frees the tables, once the calls so far are done. */
  dispose(): Promise<void> {
    return this.#tables.dispose();
  }
}
