// How many fraction digits `money` has in a database.
//
// A `money` value is an integer in the currency's smallest unit, and only `lc_monetary` says what
// that unit is. The setting comes from ALTER DATABASE SET, else from ALTER ROLE ALL SET, else from
// the server's configuration. The first two are in the mirror. The last is in no catalog and not in
// the WAL, so it is recorded when the catalog is taken.

import { localeSettings } from "./database_settings.ts";
import type { Row } from "./row_page.ts";
import { displayName, oidAt } from "./rows.ts";
import type { Column, DataType } from "./shape.ts";
import { CatalogOid } from "./system_catalogs.ts";
import type { CatalogView } from "./view.ts";

/** What is known of `lc_monetary` besides the mirrored rows. It is stored with them, as JSON. */
export interface Monetary {
  /** The setting in the server's configuration, if it could be learnt. */
  readonly serverLocale?: string;
  /** The fraction digits of each locale that the source was asked about. */
  readonly localeDigits?: readonly (readonly [locale: string, digits: number])[];
  /** Digits that hold whatever the mirrored rows say, by database OID. 0 is for every database. */
  readonly databaseDigits?: readonly (readonly [database: number, digits: number])[];
  /** Set for a mirror that was first taken without the rows of `pg_db_role_setting`. */
  readonly lacksSettings?: boolean;
}

/** The numbers of digits that `cash_out` accepts of a locale. */
export const MONEY_DIGITS: readonly number[] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10];
/** The digits of the C locale, and of most others. */
export const USUAL_DIGITS = 2;
/** Stands for every database, as it does in `pg_db_role_setting`. */
export const EVERY_DATABASE = 0;
/** Where `datcollate` starts in a row of `pg_database`. */
const COLLATE_OFFSET = 96;

/** The locales of glibc whose `frac_digits` is not 2. It serves where the source cannot be asked. */
const UNUSUAL_LOCALES: readonly (readonly [name: RegExp, digits: number])[] = [
  [/^([a-z]+_(ER|IR)(@\w+)?|eu_ES@euro|is_IS|ja_JP|ko_KR|ps_AF|sr_RS@latin|vi_VN)$/, 0],
  [/^ar_(AE|BH|DZ|EG|IQ|JO|KW|LB|LY|MA|OM|QA|SD|SS|SY|TN|YE)$/, 3],
  [/^(ber_DZ|ber_MA|ckb_IQ|dz_BT|sq_AL)$/, 3],
];

/** The fraction digits of a glibc locale. Undefined for a name of another form, such as an alias. */
export function glibcDigits(locale: string): number | undefined {
  const name = locale.replace(/\.[^@]*/, "");
  if (!/^(C|POSIX|[a-z]{2,3}_[A-Z]{2}(@\w+)?)$/.test(name)) return undefined;
  return UNUSUAL_LOCALES.find(([pattern]) => pattern.test(name))?.[1] ?? USUAL_DIGITS;
}

/** The digits that a new session in the view's database has. Undefined if they cannot be known. */
export function moneyDigits(view: CatalogView, monetary: Monetary | undefined): number | undefined {
  const given = new Map(monetary?.databaseDigits);
  const fixed = given.get(view.database) ?? given.get(EVERY_DATABASE);
  if (fixed !== undefined) return fixed;
  const digitsOf = (locale: string): number | undefined =>
    new Map(monetary?.localeDigits).get(locale) ?? glibcDigits(locale);
  for (const database of [view.database, EVERY_DATABASE]) {
    const settings = settingsOf(view, database);
    if (!settings) return undefined;
    const locale = settings.get("lc_monetary");
    if (locale !== undefined) return digitsOf(locale);
  }
  if (!monetary) return unrecordedDigits(view);
  return monetary.serverLocale === undefined ? undefined : digitsOf(monetary.serverLocale);
}

/** What is set for every session of a database. Undefined if the mirror cannot read it. */
export function settingsOf(view: CatalogView, database: number): Map<string, string> | undefined {
  // Rows cannot be looked up by a key of 0, and there is at most one for each database.
  const row = [...view.allRows(CatalogOid.dbRoleSetting)].find((row) => oidAt(row, 0) === database);
  if (!row) return new Map();
  return localeSettings(dataOf(row));
}

/**
 * A snapshot of version 0.1.0 has no record of the setting, and was taken to be read with two digits.
 * That still holds, unless the database's own locale, from which initdb takes the setting, has others.
 */
function unrecordedDigits(view: CatalogView): number | undefined {
  const [row] = view.rows(CatalogOid.database, view.database);
  if (!row) return undefined;
  const rest = dataOf(row).subarray(COLLATE_OFFSET);
  // A locale's name is short, so its header is one byte.
  const collation = displayName(rest.subarray(1, rest[0] >>> 1));
  return (glibcDigits(collation) ?? USUAL_DIGITS) === USUAL_DIGITS ? USUAL_DIGITS : undefined;
}

function dataOf({ data }: Row): Uint8Array {
  return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
}

/**
 * A script runs with `lc_monetary=C`, which has two fraction digits. If money is written with two as
 * well, the stored number comes back whatever the currency.
 */
export function withUsualMoney<Type extends DataType>(type: Type): Type {
  switch (type.kind) {
    case "base":
      return type.outputFunction === "cash_out" ? { ...type, fractionDigits: USUAL_DIGITS } : type;
    case "array":
      return { ...type, element: withUsualMoney(type.element) };
    case "domain":
      return { ...type, base: withUsualMoney(type.base) };
    case "range":
      return { ...type, subtype: withUsualMoney(type.subtype) };
    case "multirange":
      return { ...type, range: withUsualMoney(type.range) };
    case "composite": {
      const convert = (field: Column): Column =>
        field.type ? { ...field, type: withUsualMoney(field.type) } : field;
      return { ...type, columns: type.columns.map(convert) };
    }
    default:
      return type;
  }
}
