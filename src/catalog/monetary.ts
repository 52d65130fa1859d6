// How many fraction digits `money` has in a database.
//
// A `money` value is an integer in the currency's smallest unit, and only `lc_monetary` says what
// that unit is. The setting comes from ALTER DATABASE SET, else from ALTER ROLE ALL SET, else from
// the server's configuration. The first two are in the mirror. The last is in no catalog and not in
// the WAL, so it is recorded when the catalog is taken.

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
