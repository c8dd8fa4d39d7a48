// What the page's build of the wasm has beyond the package's: src/web/page.rs.

import * as wasm from "../wasm/bookend.js";

interface Extras {
  benchmark(
    engines: wasm.RawEngine[],
    request: string,
    progress: (task: string, done: number) => void,
  ): Promise<string>;
  estimate(rows: number, width: number, gbPerS: number): string;
  presets(): string;
}

export const { benchmark, estimate, presets } = wasm as unknown as Extras;
