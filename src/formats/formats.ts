import type { WarningHandler } from "../base/errors.ts";
import { Deltaflood } from "./deltaflood.ts";
import type { Format } from "./format.ts";
import type { FormatOptions } from "./options.ts";
import { Wal2json } from "./wal2json.ts";

const FORMATS = { deltaflood: Deltaflood, wal2json: Wal2json };

export type FormatName = keyof typeof FORMATS;

export function makeFormat(
  name: FormatName,
  options: FormatOptions,
  onWarning?: WarningHandler,
  takesAll?: boolean,
): Format {
  return new FORMATS[name](options, onWarning, takesAll);
}
