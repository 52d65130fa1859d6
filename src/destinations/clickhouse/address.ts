// Where ClickHouse is, and how to log in.

import { WalsieveError } from "../../base/errors.ts";
import { Secret } from "../../base/secret.ts";

export interface Address {
  /** The scheme, host and port. */
  readonly origin: string;
  readonly user: string;
  readonly database: string;
}

const FORM = "Write it as http[s]://[user@]host:port/DATABASE";

/** No error repeats the text, which may hold a password. */
export function parseAddress(text: string): Address {
  const refuse = (found: string, remedy = FORM): WalsieveError =>
    new WalsieveError("USAGE", `Expected a ClickHouse URL, found ${found}`, remedy);
  let url: URL, user: string, database: string;
  try {
    url = new URL(text);
    [user, database] = [url.username, url.pathname.slice(1)].map(decodeURIComponent);
  } catch {
    throw refuse("text that is no URL");
  }
  if (url.protocol !== "http:" && url.protocol !== "https:") throw refuse("another scheme");
  if (url.password !== "") {
    throw refuse(
      "one with a password, which other users of this host could see",
      "Put the password in CLICKHOUSE_PASSWORD, or pass --clickhouse-password-file",
    );
  }
  if (url.search !== "" || url.hash !== "") throw refuse("one with parameters");
  if (!/^\/[^/]+$/.test(url.pathname)) throw refuse("one whose path is not a database");
  return { origin: url.origin, user: user || "default", database };
}

/**
 * The URL for one of a run's several source databases. Its name takes the place of `{database}` in the
 * URL's database, or else is appended to that after an underscore.
 */
export function urlFor(text: string, source: string): string {
  const { origin, user, database } = parseAddress(text);
  const parts = database.split("{database}");
  const name = parts.length > 1 ? parts.join(source) : `${database}_${source}`;
  const login = `//${encodeURIComponent(user)}@`;
  return `${origin.replace("//", login)}/${encodeURIComponent(name)}`;
}

/** The first line of the file if one is named, and otherwise CLICKHOUSE_PASSWORD. */
export function readPassword(file?: string): Secret {
  if (file === undefined) return new Secret(Deno.env.get("CLICKHOUSE_PASSWORD") ?? "");
  try {
    return new Secret(Deno.readTextFileSync(file).split(/\r?\n/)[0]);
  } catch (error) {
    throw new WalsieveError(
      "IO_FAILED",
      `Cannot read the ClickHouse password: ${(error as Error).message}`,
      "Give --clickhouse-password-file a file that this user can read",
      { file },
    );
  }
}
