import { ioError } from "../../fs/io_error.ts";
import { WalsieveError } from "../../base/errors.ts";

/** Ours hold a few short fields. */
export const MAX_STORED_JSON_BYTES = 4096;

/** Reads a small file of ours in format 1, or returns undefined if it is not there. */
export function readStoredJson(path: string): Record<string, unknown> | undefined {
  let stored;
  try {
    const { size } = Deno.statSync(path);
    if (size > MAX_STORED_JSON_BYTES) {
      throw badStoredJson(path, `at most ${MAX_STORED_JSON_BYTES} bytes`, `${size}`);
    }
    stored = JSON.parse(Deno.readTextFileSync(path));
  } catch (error) {
    if (error instanceof Deno.errors.NotFound) return undefined;
    if (error instanceof SyntaxError) throw badStoredJson(path, "JSON", "other text");
    throw ioError(error, "read", path);
  }
  if (stored?.format_version === 1) return stored;
  throw badStoredJson(path, "format version 1", JSON.stringify(stored?.format_version));
}

export function badStoredJson(file: string, expected: string, found: string): WalsieveError {
  return new WalsieveError(
    "STATE_INVALID",
    `Expected ${expected}, found ${found}`,
    "Use the walsieve that wrote this file, or remove the file, which is then made again",
    { file },
  );
}
