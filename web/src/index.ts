export { clearCache } from "./cache.js";
export { createEngine, type Engine } from "./engine.js";
export { BookendError, type ErrorKind } from "./error.js";
export type { Sampler } from "./sampler.js";
export { readTokens } from "./tokens.js";
export type * from "./types.js";
export type { Vocabulary } from "./vocabulary.js";
