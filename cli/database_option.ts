// `--dbname`: which database to follow.

import type { Mirror } from "../src/catalog/mirror.ts";
import { noSuchDatabase } from "../src/catalog/rows.ts";
import { warn } from "./messages.ts";

/** Digits are an OID, unless they are quoted as in SQL. */
export function parseDatabase(text: string | undefined): string | number | undefined {
  return text !== undefined && /^\d{1,10}$/.test(text)
    ? Number(text)
    : text?.replace(/^"(\d+)"$/, "$1");
}

/** A name that the catalog lacks may be that of a database which the WAL goes on to create. */
export function chooseDatabase(
  catalog: Mirror | undefined,
  wanted: string | number | undefined,
): string | number {
  const database = catalog?.database ?? wanted;
  if (database === undefined) throw noSuchDatabase(catalog?.view(0).databases());
  if (catalog && catalog.database === undefined) {
    // Said now, since a mistyped name would otherwise show only after all the WAL is read.
    warn({
      code: "DATABASE_UNKNOWN",
      message: `The catalog has no database "${wanted}"; looking for it in the WAL`,
    });
  }
  return database;
}
