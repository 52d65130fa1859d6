import type { WarningHandler } from "../base/errors.ts";
import { Deltaflood, DELTAFLOOD_OPTIONS } from "./deltaflood.ts";
import type { Format } from "./format.ts";
import { JSON_OPTIONS, JsonLines } from "./json/lines.ts";
import type { FormatOptions } from "./options.ts";
import { Wal2json } from "./wal2json.ts";
import { WAL2JSON_OPTIONS } from "./wal2json_options.ts";

const FORMATS = { deltaflood: Deltaflood, json: JsonLines, wal2json: Wal2json };

/** The options that any format has. */
export const FORMAT_OPTIONS: readonly string[] = [
  ...new Set([...DELTAFLOOD_OPTIONS, ...JSON_OPTIONS, ...WAL2JSON_OPTIONS]),
];

export type FormatName = keyof typeof FORMATS;

export function makeFormat(
  name: FormatName,
  options: FormatOptions,
  onWarning?: WarningHandler,
  takesAll?: boolean,
): Format {
  return new FORMATS[name](options, onWarning, takesAll);
}
