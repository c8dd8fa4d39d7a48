// Helpers that run in the page, and in Node.js too.

/** The arrays of a safetensors file, by name. */
export function arrays(buffer) {
  const length = Number(new DataView(buffer).getBigUint64(0, true));
  const { __metadata__, ...entries } = JSON.parse(new TextDecoder().decode(buffer.slice(8, 8 + length)));
  const types = { F32: Float32Array, I64: BigInt64Array, U8: Uint8Array };
  const array = ({ dtype, data_offsets: [start, end] }) =>
    new types[dtype](buffer.slice(8 + length + start, 8 + length + end));
  return Object.fromEntries(Object.entries(entries).map(([name, entry]) => [name, array(entry)]));
}

export async function fetchBytes(url) {
  return (await fetch(url)).arrayBuffer();
}

export async function fetchArrays(url) {
  return arrays(await fetchBytes(url));
}

export function relativeError(found, expected) {
  const sum = (term) => Array.from(expected, term).reduce((a, b) => a + b);
  const error = Math.sqrt(sum((value, at) => (found[at] - value) ** 2) / sum((value) => value ** 2));
  return found.length === expected.length ? error : Number.POSITIVE_INFINITY;
}

/** Seeded values, uniform from -1 to 1. */
export function noise(length, seed = 1) {
  let state = seed;
  return Float32Array.from({ length }, () => {
    state = (Math.imul(state, 1664525) + 1013904223) | 0;
    return state / 2 ** 31;
  });
}

/** `[state][row]`, in f64. */
export function product(hidden, table, width) {
  const rows = table.length / width;
  return Float64Array.from({ length: (hidden.length / width) * rows }, (_, at) => {
    const [state, row] = [hidden.subarray(Math.floor(at / rows) * width), table.subarray((at % rows) * width)];
    return row.subarray(0, width).reduce((sum, weight, column) => sum + weight * state[column], 0);
  });
}

/** What a call throws, as text. */
export async function failure(call) {
  try {
    await call();
    return "nothing was thrown";
  } catch (error) {
    return error instanceof Error ? `${error.name} (${error.kind}): ${error.message}` : "not an Error";
  }
}

export async function readBuffer(device, buffer, Type) {
  const copy = device.createBuffer({ size: buffer.size, usage: GPUBufferUsage.COPY_DST | GPUBufferUsage.MAP_READ });
  const encoder = device.createCommandEncoder();
  encoder.copyBufferToBuffer(buffer, 0, copy, 0, buffer.size);
  device.queue.submit([encoder.finish()]);
  await copy.mapAsync(GPUMapMode.READ);
  return [...new Type(copy.getMappedRange())];
}
