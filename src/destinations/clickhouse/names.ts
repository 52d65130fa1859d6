// The names that tables and columns get in ClickHouse, where their own cannot be used.

import { createHash } from "node:crypto";

/** The sink's own tables start so. */
export const OWN_PREFIX = "_walsieve";
/** A table that is loaded out of readers' sight has this name, and then its OID. */
export const STAGED_PREFIX = `${OWN_PREFIX}_load_`;
export const JOURNAL_TABLE = `${OWN_PREFIX}_journal`;

/** MergeTree's persistent virtual columns, whose names it refuses for any other. */
export const VIRTUAL_COLUMNS: readonly string[] = ["_block_number", "_block_offset", "_row_exists"];

/**
 * A dropped table's definition is kept in `DATABASE.TABLE.UUID.sql`, and a file name has 255 bytes.
 * See `getMaxTableNameLengthForDatabase` in ClickHouse's manual.
 */
const MAX_BYTES_OF_BOTH_NAMES = 213;
const HASH_DIGITS = 8;

const encoder = new TextEncoder();

/** The first of `name`, `name_`, `name__` and so on that is not taken. */
export function freeName(name: string, taken: ReadonlySet<string>): string {
  while (taken.has(name)) name += "_";
  return name;
}

/**
 * `stem` and then `suffix`. If ClickHouse would refuse that as too long, the end of the stem is
 * replaced by a hash of the whole stem.
 */
export function fitTableName(database: string, stem: string, suffix = ""): string {
  const room = MAX_BYTES_OF_BOTH_NAMES - bytesInFileName(database) - bytesInFileName(suffix);
  if (bytesInFileName(stem) <= room) return stem + suffix;
  const hash = `_${createHash("sha256").update(stem).digest("hex").slice(0, HASH_DIGITS)}`;
  const letters = [...stem];
  while (letters.length > 0 && bytesInFileName(letters.join("") + hash) > room) letters.pop();
  return letters.join("") + hash + suffix;
}

/** ClickHouse writes each byte as `%XX`, except for ASCII letters, digits and `_`. */
function bytesInFileName(name: string): number {
  const plain = name.replace(/\W/g, "").length;
  return plain + 3 * (encoder.encode(name).length - plain);
}
