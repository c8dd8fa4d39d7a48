import { RawSampler } from "../wasm/bookend.js";
import { checkKeys, count, tokenIds } from "./arrays.js";
import { ensure, guarded } from "./error.js";
import type { Ids, Sampling } from "./types.js";

const NUMBERS = "temperature topK topP minP repetitionPenalty frequencyPenalty presencePenalty penaltyWindow";

/** As `Settings` in src/web/sampler.rs. */
export function settings(sampling: Sampling): object {
  checkKeys(sampling, `${NUMBERS} seed logitBias`);
  const { seed = 0, logitBias = {}, ...numbers } = sampling;
  // Other tools write -1 for no top-k, and for any seed.
  if (numbers.topK === -1) {
    numbers.topK = 0;
  }
  const chosen = seed === -1 || seed === -1n ? crypto.getRandomValues(new BigUint64Array(1))[0] : seed;
  for (const [name, value] of Object.entries(numbers).filter(([, value]) => value !== undefined)) {
    ensure(Number.isFinite(value), `\`${name}\` is ${value}; expected a finite number`);
    if (name === "topK" || name === "penaltyWindow") {
      count(name, value);
    }
  }
  const biases = logitBias instanceof Map ? [...logitBias] : Object.entries(logitBias);
  const bias = biases.map(([id, bias]) => [count("an id of logitBias", Number(id)), String(bias)]);
  return { ...numbers, seed: String(chosen), logitBias: bias };
}

/** The settings and the state of one sequence. A call that fails leaves it as it was. Change it between calls. */
export class Sampler {
  /** @internal */
  readonly raw: RawSampler;

  /** @internal */
  constructor(from: Sampling | RawSampler) {
    this.raw = from instanceof RawSampler ? from : guarded(() => new RawSampler(JSON.stringify(settings(from))));
  }

  /** The draws so far. The step chooses the noise. */
  get step(): number {
    return this.raw.step();
  }

  /**
   * Allows only the tokens whose bits are set, until the next call; `null` allows all. Token `id` is bit `id % 32` of
   * word `id >> 5`, as llguidance has it. The rows of the others are not read.
   */
  setMask(mask: Uint32Array | Int32Array | null): void {
    const isWords = mask instanceof Uint32Array || mask instanceof Int32Array;
    ensure(isWords || mask === null, "a mask is a Uint32Array, an Int32Array or null");
    guarded(() => this.raw.setMask(mask && new Uint32Array(mask)));
  }

  /** Counts tokens that it did not draw, such as the prompt's, for the penalties. */
  observe(ids: Ids): void {
    this.raw.observe(tokenIds(ids));
  }

  /** It goes on in the same way, so one can be kept to roll back to. */
  clone(): Sampler {
    return new Sampler(this.raw.copy());
  }
}

export function samplerList(samplers: Sampler | readonly Sampler[]): Sampler[] {
  const list = Array.isArray(samplers) ? [...samplers] : [samplers];
  ensure(
    list.every((sampler) => sampler instanceof Sampler),
    "expected a sampler from `createSampler`, or an array of them",
  );
  ensure(new Set(list).size === list.length, "each state of a batch needs a sampler of its own");
  return list;
}
