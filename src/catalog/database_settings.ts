// Reads rows of `pg_db_role_setting`, which hold what ALTER DATABASE SET and ALTER ROLE SET have set.

import { varlenaHeaderBytes } from "../heap/varlena.ts";

const ROLE_OFFSET = 4;
/** Where `setconfig`, a `text[]` of `name=value`, starts. */
export const SETTINGS_OFFSET = 8;
/** What an array of one dimension has between its varlena header and its first element. */
const ARRAY_HEADER_BYTES = 20;
const EQUALS = 0x3d;

/** Where one `name=value` lies in a row's data. */
interface Setting {
  readonly name: string;
  readonly valueStart: number;
  readonly valueEnd: number;
}

const decoder = new TextDecoder();

/** Whether a row is for one role, and not for every session in a database. */
export function isForOneRole(data: DataView): boolean {
  return data.getUint32(ROLE_OFFSET, true) !== 0;
}

/**
 * Zeroes every value but those of `lc_*` settings, since applications keep secrets in theirs.
 *
 * Lengths and names stay, because the WAL of an update copies both ends of the new row from the old
 * one. For that reason `lc_time` stays too: a new `lc_monetary` may be logged as a copy of its value.
 */
export function blankSettings(data: Uint8Array): void {
  const settings = settingsIn(data);
  if (!settings) data.fill(0, SETTINGS_OFFSET);
  for (const { name, valueStart, valueEnd } of settings ?? []) {
    if (!name.startsWith("lc_")) data.fill(0, valueStart, valueEnd);
  }
}

/** The `lc_*` settings of a row, by name. Undefined if the row does not show them. */
export function localeSettings(data: Uint8Array): Map<string, string> | undefined {
  const settings = settingsIn(data)?.filter(({ name }) => name.startsWith("lc_"));
  const pairs = settings?.map(({ name, valueStart, valueEnd }) =>
    [name, decoder.decode(data.subarray(valueStart, valueEnd))] as const
  );
  // An update can copy a part of a value from one that was blanked.
  const isIntact = pairs?.every(([, value]) => !value.includes("\0"));
  return isIntact ? new Map(pairs) : undefined;
}

/** Undefined for a list of over 2 kB, which is compressed or stored out of line. */
function settingsIn(data: Uint8Array): Setting[] | undefined {
  if (data.length === SETTINGS_OFFSET) return [];
  const first = data[SETTINGS_OFFSET];
  const isShort = (first & 1) === 1 && first !== 1;
  if (!isShort && (first & 3) !== 0) return undefined;
  const view = new DataView(data.buffer, data.byteOffset, data.length);
  const settings: Setting[] = [];
  let at = SETTINGS_OFFSET + varlenaHeaderBytes(first) + ARRAY_HEADER_BYTES;
  while (at + 4 <= data.length) {
    const size = view.getUint32(at, true) >>> 2;
    const text = data.subarray(at + 4, at + size);
    const nameBytes = text.indexOf(EQUALS);
    if (nameBytes < 0 || at + size > data.length) return undefined;
    const name = decoder.decode(text.subarray(0, nameBytes)).toLowerCase();
    settings.push({ name, valueStart: at + 4 + nameBytes + 1, valueEnd: at + size });
    at += size + 3 & ~3;
  }
  return settings;
}
