// `--dbname`: which database to follow.

import type { Mirror } from "../src/catalog/mirror.ts";
import type { WalsieveError } from "../src/errors.ts";
import { usageError } from "./messages.ts";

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
  if (database === undefined) {
    throw usageError("It is not clear which database to follow", choices(catalog));
  }
  return database;
}

export function noSuchDatabase(
  catalog: Mirror | undefined,
  wanted: string | number,
): WalsieveError {
  return usageError(`There is no database "${wanted}" in the catalog or the WAL`, choices(catalog));
}

function choices(catalog: Mirror | undefined): string {
  const names = catalog?.view(0).databases().filter(({ isTemplate }) => !isTemplate).map((
    { name },
  ) => name);
  return names
    ? `Pass --dbname with one of: ${names.join(", ")}`
    : "Pass --catalog, or --dbname with an OID";
}
