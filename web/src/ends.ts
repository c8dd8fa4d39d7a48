// The app's own tables, as files and the JSON that names them.

import { count } from "./arrays.js";
import { ensure } from "./error.js";
import type { Ends, FileSource, TableSource } from "./types.js";

/** As `Ends` in src/web/types.rs crosses. */
export function asFiles(ends: Ends): { files: Record<string, FileSource>; json: string } {
  ensure(typeof ends === "object" && ends !== null, "the tables are an object with an `embedding`, a `head` or both");
  const files: Record<string, FileSource> = {};
  // The same bytes have one name, which is what ties two ends.
  const named = (bytes: FileSource, name: string): string => {
    const earlier = Object.keys(files).find((other) => files[other] === bytes);
    files[earlier ?? name] = bytes;
    return earlier ?? name;
  };
  const table = (source: TableSource | undefined, name: string): object | undefined =>
    source && {
      ...source,
      bytes: named(source.bytes, name),
      rows: count(`${name}.rows`, source.rows),
      width: count(`${name}.width`, source.width),
      factors: table(source.factors, `${name}.factors`),
      offsets: table(source.offsets, `${name}.offsets`),
    };
  for (const name of ["embeddingScale", "logitScale", "softCap"] as const) {
    ensure(
      ends[name] === undefined || Number.isFinite(ends[name]),
      `\`${name}\` is ${ends[name]}; expected a finite number`,
    );
  }
  const [embedding, head] = [table(ends.embedding, "embedding"), table(ends.head, "head")];
  const bias = ends.bias && named(Float32Array.from(ends.bias), "bias");
  return { files, json: JSON.stringify({ ...ends, embedding, head, bias }) };
}
