// What the page's build of the wasm has beyond the package's: src/web/page.rs.

import { wasm } from "../src/wasm.js";
import type { RawEngine } from "../wasm/bookend.js";

interface Extras {
  benchmark(engines: RawEngine[], request: string, progress: (task: string, done: number) => void): Promise<string>;
  estimate(rows: number, width: number, gbPerS: number): string;
  presets(): string;
}

/** Once the wasm has started. */
export const extras = (): Extras => wasm as unknown as Extras;
