import { WalsieveError } from "../base/errors.ts";

/** Every keyword of libpq 18, with the environment variable that stands in for it. */
export const KEYWORDS = {
  application_name: "PGAPPNAME",
  channel_binding: "PGCHANNELBINDING",
  client_encoding: "PGCLIENTENCODING",
  connect_timeout: "PGCONNECT_TIMEOUT",
  dbname: "PGDATABASE",
  fallback_application_name: undefined,
  gssdelegation: "PGGSSDELEGATION",
  gssencmode: "PGGSSENCMODE",
  gsslib: "PGGSSLIB",
  host: "PGHOST",
  hostaddr: "PGHOSTADDR",
  keepalives: undefined,
  keepalives_count: undefined,
  keepalives_idle: undefined,
  keepalives_interval: undefined,
  krbsrvname: "PGKRBSRVNAME",
  load_balance_hosts: "PGLOADBALANCEHOSTS",
  max_protocol_version: "PGMAXPROTOCOLVERSION",
  min_protocol_version: "PGMINPROTOCOLVERSION",
  oauth_client_id: undefined,
  oauth_client_secret: undefined,
  oauth_issuer: undefined,
  oauth_scope: undefined,
  options: "PGOPTIONS",
  passfile: "PGPASSFILE",
  password: "PGPASSWORD",
  port: "PGPORT",
  replication: undefined,
  require_auth: "PGREQUIREAUTH",
  requirepeer: "PGREQUIREPEER",
  scram_client_key: undefined,
  scram_server_key: undefined,
  service: "PGSERVICE",
  ssl_max_protocol_version: "PGSSLMAXPROTOCOLVERSION",
  ssl_min_protocol_version: "PGSSLMINPROTOCOLVERSION",
  sslcert: "PGSSLCERT",
  sslcertmode: "PGSSLCERTMODE",
  sslcompression: "PGSSLCOMPRESSION",
  sslcrl: "PGSSLCRL",
  sslcrldir: "PGSSLCRLDIR",
  sslkey: "PGSSLKEY",
  sslkeylogfile: undefined,
  sslmode: "PGSSLMODE",
  sslnegotiation: "PGSSLNEGOTIATION",
  sslpassword: undefined,
  sslrootcert: "PGSSLROOTCERT",
  sslsni: "PGSSLSNI",
  target_session_attrs: "PGTARGETSESSIONATTRS",
  tcp_user_timeout: undefined,
  user: "PGUSER",
} as const;

/** The name of a libpq setting. */
export type Keyword = keyof typeof KEYWORDS;

/** Settings as text. An empty value, unlike an absent one, overrides the environment variable. */
export type Values = Partial<Record<Keyword, string>>;

/** Environment variables by name. */
export type Environment = Readonly<Record<string, string | undefined>>;

/** Whether libpq knows a setting of this name. */
export function isKeyword(name: string): name is Keyword {
  return Object.hasOwn(KEYWORDS, name);
}

/** A fault in the settings. The message must not quote text that could hold a password. */
export function settingsError(message: string, remedy: string): WalsieveError {
  return new WalsieveError("SOURCE_SETTINGS", message, remedy);
}

/** Reads a setting that takes one of a few words. The first of them is the default. */
export function choice<const Word extends string>(
  values: Values,
  keyword: Keyword,
  words: readonly Word[],
): Word {
  const value = values[keyword] ?? words[0];
  const word = words.find((word) => word === value);
  if (word !== undefined) return word;
  throw settingsError(
    `Invalid ${keyword}: expected one of ${words.filter(Boolean).join(", ")}, found "${value}"`,
    `Correct ${whereSet(keyword)}`,
  );
}

/** Names the places that a setting can come from, for a remedy. */
export function whereSet(keyword: Keyword): string {
  const variable = KEYWORDS[keyword] ? `, or ${KEYWORDS[keyword]}` : "";
  return `${keyword} in the connection string or service file${variable}`;
}
