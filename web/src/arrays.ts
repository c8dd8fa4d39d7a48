// Checking the app's values. wasm-bindgen would wrap or truncate a wrong one without a word.

import { ensure } from "./error.js";
import type { Ids } from "./types.js";

const MOST = 2 ** 32 - 1;

export function count(name: string, value: number): number {
  ensure(Number.isInteger(value) && value >= 0 && value <= MOST, `\`${name}\` is ${value}; expected a whole number`);
  return value;
}

function isList(value: unknown): value is ArrayLike<unknown> {
  return Array.isArray(value) || (ArrayBuffer.isView(value) && "length" in value);
}

/** A copy, so the app may reuse its array while the call waits its turn. */
export function tokenIds(ids: Ids): Uint32Array {
  ensure(isList(ids), "the ids must be an array or a typed array");
  return Uint32Array.from(ids as ArrayLike<number | bigint>, (id, at) => {
    const isId = (typeof id === "bigint" || Number.isInteger(id)) && id >= 0 && id <= MOST;
    ensure(isId, `token id ${id} at position ${at} is no whole number from 0 to ${MOST}`);
    return Number(id);
  });
}

/** A copy, and the number of states in it. Integer arrays are refused, as f16 often travels in a Uint16Array. */
export function states(hidden: ArrayLike<number>, width: number): [Float32Array, number] {
  const isFloats = Array.isArray(hidden) || (isList(hidden) && hidden.constructor.name.startsWith("Float"));
  ensure(isFloats, "the hidden states must be an array of numbers, or a typed array of floats");
  const { length } = hidden;
  ensure(
    length % width === 0,
    `the hidden states have ${length} values, which is no multiple of the model's width of ${width}`,
  );
  return [new Float32Array(hidden), length / width];
}

export function output(name: string, out: Float32Array | undefined, tokens: number, each: number): Float32Array {
  const needed = tokens * each;
  ensure(
    needed <= 2 ** 29,
    `${tokens} x ${each} ${name} are past the limit of 2^29 values; use smaller calls`,
    "unsupported",
  );
  if (out === undefined) {
    return new Float32Array(needed);
  }
  ensure(out instanceof Float32Array, `the array for the ${name} must be a Float32Array`);
  ensure(
    out.length === needed,
    `the array for the ${name} has ${out.length} values, but ${tokens} x ${each} = ${needed} are written`,
  );
  return out;
}

/** Refuses a misspelt option, which would otherwise be ignored. */
export function checkKeys(options: object, known: object): void {
  const unknown = Object.keys(options).find((key) => !Object.hasOwn(known, key));
  ensure(unknown === undefined, `there is no option \`${unknown}\`; the options are ${Object.keys(known).join(", ")}`);
}
