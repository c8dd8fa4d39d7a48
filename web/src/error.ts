/**
 * `input`: an argument is wrong. `io`: a file could not be fetched. `model`: its files are damaged or contradict each
 * other. `unsupported`: it is past a limit, or in a format that is not read. `device`: the GPU failed, or the wasm.
 */
export type ErrorKind = "input" | "io" | "model" | "unsupported" | "device";

/** Its message names the file, tensor or argument, what was found and what was expected. */
export class BookendError extends Error {
  override readonly name = "BookendError";

  constructor(
    readonly kind: ErrorKind,
    message: string,
  ) {
    super(message);
  }
}

/** What the wasm throws has a kind, but not our class. */
export function ours(thrown: unknown): unknown {
  const kind = thrown instanceof Error && thrown.name === "Error" && (thrown as { kind?: ErrorKind }).kind;
  return kind ? new BookendError(kind, thrown.message) : thrown;
}

export function guarded<T>(call: () => T): T {
  try {
    return call();
  } catch (thrown) {
    throw ours(thrown);
  }
}

export function ensure(holds: unknown, message: string, kind: ErrorKind = "input"): asserts holds {
  if (!holds) {
    throw new BookendError(kind, message);
  }
}

export function messageOf(thrown: unknown): string {
  return thrown instanceof Error ? thrown.message : String(thrown);
}
