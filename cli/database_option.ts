// `--dbname`: which database to follow.

import type { Mirror } from "../src/catalog/mirror.ts";
import { noSuchDatabase } from "../src/catalog/rows.ts";
import { WalsieveError } from "../src/base/errors.ts";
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

/**
 * Returns a check for the end of a run. A database is followed by its OID, so the changes of another
 * that takes its name, as after `pg_restore --clean --create`, would be missing from a good run.
 */
export function watchDatabaseName(
  catalog: Mirror,
  wanted: string | number | undefined,
): () => void {
  const followed = catalog.view(0).databases().find(({ oid }) => oid === catalog.database);
  return () => {
    if (!followed || typeof wanted === "number") return;
    const holder = catalog.view(0).databases().find(({ name }) => name === followed.name);
    if (!holder || holder.oid === followed.oid) return;
    throw new WalsieveError(
      "DATABASE_DROPPED",
      `Database "${followed.name}" was dropped or renamed, and another has taken its name. Only ` +
        "the changes of the first were printed",
      `Pass --dbname ${followed.oid} for the first, and --dbname ${holder.oid} for the other`,
    );
  };
}
