// What the psql scripts of `undo` and `restore` share. Their text has one character for each byte, and
// is in the database's encoding.

import { CHARSETS, UTF8 } from "../values/charsets.ts";

/** Bytes that are control characters in every encoding. */
export const CONTROL = /[^ -~\x80-\xff]/;

/** The command that runs a script. A name that psql or a shell could misread is left to the user. */
export function psqlCommand(database: string): string {
  return `psql -X -d ${/^\w[\w.-]*$/.test(database) ? database : "DATABASE"} -f FILE`;
}

/** The last line of the summary of a script. */
export function howToRun(database: string): string {
  return `Nothing has been changed yet. Read the script, and then run it: ${psqlCommand(database)}`;
}

/** Starts the transaction, and sets all that bears on how a value is read or could end it early. */
export function beginScript(major: number, encoding: number): string {
  return `\\set ON_ERROR_STOP on
\\set ON_ERROR_ROLLBACK off
\\set QUIET on
BEGIN ISOLATION LEVEL READ COMMITTED, READ WRITE;
SET LOCAL statement_timeout = 0;
SET LOCAL idle_in_transaction_session_timeout = 0;
${major >= 17 ? "SET LOCAL transaction_timeout = 0;\n" : ""}\
SET LOCAL client_encoding = '${CHARSETS[encoding].name}';
SET LOCAL standard_conforming_strings = on;
SET LOCAL search_path = pg_catalog, pg_temp;
SET LOCAL DateStyle = 'ISO, YMD';
SET LOCAL IntervalStyle = postgres;
SET LOCAL TimeZone = 'UTC';
SET LOCAL extra_float_digits = 1;
SET LOCAL bytea_output = hex;
SET LOCAL lc_monetary = 'C';
SET LOCAL xmloption = content;
SET LOCAL array_nulls = on;
SET LOCAL quote_all_identifiers = off;
SET LOCAL row_security = off;
SET LOCAL client_min_messages = notice;
SET LOCAL default_table_access_method = heap;
SET LOCAL jit = off;
SET LOCAL lock_timeout = '10s';
`;
}

/** Doubles backslashes, and spells each control character from its code in hex. */
export function escaped(text: string, spell: (hex: string) => string): string {
  return text.replaceAll("\\", "\\\\").replace(
    new RegExp(CONTROL, "g"),
    (control) => spell(control.charCodeAt(0).toString(16).padStart(2, "0")),
  );
}

/** It means the same whatever `standard_conforming_strings` is, and keeps to its line. */
export function literal(text: string): string {
  const doubled = text.replaceAll("'", "''");
  const safe = escaped(doubled, (code) => `\\x${code}`);
  return safe === doubled ? `'${doubled}'` : `E'${safe}'`;
}

/** Comments are made from text in Unicode, which only a script in UTF-8 can hold. */
export function commentText(text: string, encoding: number): string {
  if (encoding !== UTF8) return text.replace(/[^ -~]/gu, "?");
  return Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join("");
}
