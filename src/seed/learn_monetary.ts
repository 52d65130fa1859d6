// Asks a running server what its `lc_monetary` is, and how many fraction digits that locale has.

import type { Mirror } from "../catalog/mirror.ts";
import { EVERY_DATABASE, glibcDigits, settingsOf } from "../catalog/monetary.ts";
import { WalsieveError } from "../base/errors.ts";
import { type Connection, type ConnectOptions, withConnection } from "../pg/connection.ts";

/** Gives no row if a setting of the database, the role or the session hides the server's. */
const SERVER_LOCALE = `SELECT setting FROM pg_settings WHERE name = 'lc_monetary'
  AND source IN ('default', 'environment variable', 'configuration file', 'command line')`;
const DATABASE_LOCALES = `SELECT setdatabase, substr(setting, length('lc_monetary=') + 1)
  FROM pg_db_role_setting, unnest(setconfig) AS setting
  WHERE setrole = 0 AND starts_with(setting, 'lc_monetary=')`;

/** Records the answers in the mirror. What the server refuses to tell stays as it was. */
export async function learnMonetary(conninfo: string, mirror: Mirror): Promise<void> {
  const known = mirror.monetary ?? { lacksSettings: true };
  const learnt = await withSession(conninfo, {}, async (session) => {
    const serverLocale = await firstValue(session, SERVER_LOCALE) ??
      await askElsewhere(conninfo) ?? known.serverLocale;
    const rows = await session.query(DATABASE_LOCALES);
    const locales = new Map(rows.map(([database, locale]) => [Number(database), locale!]));
    const digits = await digitsOfLocales(session, [serverLocale, ...locales.values()]);
    const databaseDigits = unreadableDatabases(mirror, known.lacksSettings).flatMap((oid) => {
      const locale = locales.get(oid) ?? locales.get(EVERY_DATABASE) ?? serverLocale;
      const count = locale === undefined ? undefined : digits.get(locale);
      return count === undefined ? [] : [[oid, count] as const];
    });
    // WAL that is still to be read may name a locale that is no longer in use.
    const localeDigits = [...new Map([...known.localeDigits ?? [], ...digits])];
    return { serverLocale, localeDigits, databaseDigits };
  });
  const answers = learnt ?? { serverLocale: await askElsewhere(conninfo) ?? known.serverLocale };
  mirror.monetary = { ...known, ...answers };
}

/**
 * Asks again when a run resumes, since the configuration may have changed. If the source cannot be
 * reached, any earlier answers are kept.
 */
export async function refreshMonetary(conninfo: string, mirror: Mirror): Promise<void> {
  try {
    await learnMonetary(conninfo, mirror);
  } catch (error) {
    if (!(error instanceof WalsieveError) || !mirror.monetary) throw error;
  }
}

/** Asks where the server's setting is not overridden: in a walsender, or else in template1. */
async function askElsewhere(conninfo: string): Promise<string | undefined> {
  const ask = (options: ConnectOptions, query: string): Promise<string | undefined> =>
    withSession(conninfo, options, (session) => firstValue(session, query));
  return await ask({ replication: "physical" }, "SHOW lc_monetary") ??
    await ask({ database: "template1" }, SERVER_LOCALE);
}

async function digitsOfLocales(
  session: Connection,
  locales: readonly (string | undefined)[],
): Promise<Map<string, number>> {
  const digits = new Map<string, number>();
  for (const locale of new Set(locales)) {
    if (locale === undefined) continue;
    // A standby's host may lack a locale that its primary's has.
    const count = await unlessRefused(async () => {
      await session.query("SELECT set_config('lc_monetary', $1, false)", [locale]);
      return Number(await firstValue(session, "SELECT scale(0::money::numeric)"));
    }) ?? glibcDigits(locale);
    if (count !== undefined) digits.set(locale, count);
  }
  return digits;
}

/** The databases whose settings the mirror's rows do not show. */
function unreadableDatabases(mirror: Mirror, lacksSettings = false): number[] {
  const view = mirror.view(0);
  const isReadable = (oid: number): boolean =>
    !lacksSettings && settingsOf(view, oid) !== undefined;
  return view.databases().map(({ oid }) => oid)
    .filter((oid) => !isReadable(oid) || !isReadable(EVERY_DATABASE));
}

function withSession<Result>(
  conninfo: string,
  options: ConnectOptions,
  work: (session: Connection) => Promise<Result>,
): Promise<Result | undefined> {
  return unlessRefused(() => withConnection(conninfo, options, work));
}

/** Undefined if the server refuses, as it does where a role may use only SQL or only replication. */
async function unlessRefused<Result>(work: () => Promise<Result>): Promise<Result | undefined> {
  try {
    return await work();
  } catch (error) {
    const code = error instanceof WalsieveError ? error.code : undefined;
    if (code === "SOURCE_REFUSED" || code === "SOURCE_AUTHENTICATION") return undefined;
    throw error;
  }
}

async function firstValue(session: Connection, query: string): Promise<string | undefined> {
  const [row] = await session.query(query);
  return row?.[0] ?? undefined;
}
