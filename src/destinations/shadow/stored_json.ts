import { WalsieveError } from "../../base/errors.ts";
import { parseJson, type v } from "../../base/json.ts";
import { inspect, readUntrusted } from "./ownership.ts";

/** Ours hold a few short fields. */
export const MAX_STORED_JSON_BYTES = 4096;

/** Reads a small file of ours, or returns undefined if it is not there. */
export function readStoredJson<Schema extends v.GenericSchema>(
  path: string,
  schema: Schema,
): v.InferOutput<Schema> | undefined {
  if (!inspect(path)) return undefined;
  const bytes = readUntrusted(path, MAX_STORED_JSON_BYTES + 1);
  try {
    if (bytes.length <= MAX_STORED_JSON_BYTES) return parseJson(bytes, schema);
    throw new RangeError(`it has over ${MAX_STORED_JSON_BYTES} bytes`);
  } catch (error) {
    throw new WalsieveError(
      "STATE_INVALID",
      `Expected JSON in format 1 of this file, found something else: ${(error as Error).message}`,
      "Use the walsieve that wrote this file, or remove the file, which is then made again",
      { file: path },
    );
  }
}
