// Resolves a connection string as libpq does: the string, then its service, then PG* variables,
// then defaults. pg's own resolution differs from libpq's in too many places to be used.

import type { WarningHandler } from "../base/errors.ts";
import { parseConninfo } from "./conninfo.ts";
import { DEFAULT_SOCKET_FOLDERS, describeHost, type Host, listHosts, socketPath } from "./hosts.ts";
import {
  choice,
  type Environment,
  type Keyword,
  KEYWORDS,
  settingsError,
  type Values,
  whereSet,
} from "./keywords.ts";
import { findPassword, readPasswordFile } from "./password_file.ts";
import { Secret } from "../base/secret.ts";
import { readService } from "./service_file.ts";
import { resolveTls, type TlsSettings } from "./tls_settings.ts";

/** What a caller adds to the user's connection string. */
export interface ConnectOptions {
  /** Opens a walsender session, which takes replication commands and no SQL. */
  replication?: "physical";
  /** Replaces the database that the connection string names. */
  database?: string;
  /** Of the hosts that it names, tries only this one, whatever kind of server that is. */
  only?: Host;
  /** Hears of ignored settings and of the server's warnings. */
  onWarning?: WarningHandler;
  /** Stands in for the process's environment variables. */
  env?: Environment;
}

/** A host with the password that goes with it. */
export interface Target extends Host {
  readonly password?: Secret;
}

const SESSION_KINDS = [
  "any",
  "read-write",
  "read-only",
  "primary",
  "standby",
  "prefer-standby",
] as const;

const METHODS = ["none", "password", "md5", "scram-sha-256", "gss", "sspi", "oauth"];

/** Everything needed to connect. Printing it shows no password. */
export interface Settings {
  /** The hosts, in the order in which to try them. */
  readonly targets: readonly Target[];
  readonly user: string;
  /** A physical connection belongs to no database, but this still says which one was named. */
  readonly database: string;
  readonly replication: boolean;
  readonly passwordFile: string;
  readonly applicationName: string;
  /** Command-line options for the server process. */
  readonly options?: string;
  readonly timeZone?: string;
  /** The time allowed for each address, or zero for no limit. */
  readonly connectTimeoutSeconds: number;
  readonly keepalives: boolean;
  readonly sessionKind: typeof SESSION_KINDS[number];
  readonly channelBinding: "prefer" | "disable" | "require";
  /** The authentication methods that the server may ask for, by their `require_auth` names. */
  readonly allowedMethods: readonly string[];
  readonly tls: TlsSettings;
}

/** Resolves a URL, `key=value` pairs, a database name or the empty string. It opens no socket. */
export async function resolveSettings(
  conninfo: string,
  options: ConnectOptions = {},
): Promise<Settings> {
  const { replication, only, onWarning, env = Deno.env.toObject() } = options;
  const home = env.HOME || (await account())?.homedir || "/nonexistent";
  const values = await gatherValues(conninfo, env, home);
  const hosts = only ? [only] : listHosts(values);
  checkSupport(values, hosts, onWarning);

  const user = values.user || (await account())?.username;
  if (!user) {
    throw settingsError("Cannot find the name of the current user", `Set ${whereSet("user")}`);
  }
  const database = options.database ?? (values.dbname || user);
  refuseNul("dbname", database);
  const passwordFile = values.passfile || `${home}/.pgpass`;
  const lines = values.password ? [] : await readPasswordFile(passwordFile, onWarning);
  const targets = hosts.map((host): Target => {
    const find = (database: string): string | undefined =>
      passwordFileNames(host)
        .map((name) => findPassword(lines, [name, String(host.port), database, user]))
        .find((password) => password !== undefined);
    // One string opens both kinds of session, so the database's line serves replication too.
    const password = values.password || (replication && find("replication")) || find(database);
    return password ? { ...host, password: new Secret(password) } : host;
  });

  return {
    targets,
    user,
    database,
    replication: replication !== undefined,
    passwordFile,
    applicationName: values.application_name ?? values.fallback_application_name ?? "walsieve",
    options: values.options || undefined,
    timeZone: env.PGTZ?.toLowerCase() === "default" ? undefined : env.PGTZ,
    connectTimeoutSeconds: Math.max(0, integer(values, "connect_timeout") ?? 30),
    keepalives: integer(values, "keepalives") !== 0,
    sessionKind: only ? "any" : choice(values, "target_session_attrs", SESSION_KINDS),
    channelBinding: choice(values, "channel_binding", ["prefer", "disable", "require"]),
    allowedMethods: allowedMethods(values.require_auth),
    tls: resolveTls(values, env, home),
  };
}

/** Names the server and the role for messages: `alice@db.example.com:5432, database shop`. */
export function describeTarget(
  settings: Settings,
  hosts: readonly Host[] = settings.targets,
): string {
  const purpose = settings.replication ? "replication" : `database ${settings.database}`;
  return `${settings.user}@${hosts.map(describeHost).join(" or ")}, ${purpose}`;
}

/**
 * A connection string that is safe to store: the user's, with what the environment added to it, and
 * without any password.
 */
export function withoutSecrets(conninfo: string, env: Environment = Deno.env.toObject()): string {
  const given = parseConninfo(conninfo);
  const service = given.service ?? env.PGSERVICE;
  return Object.entries(KEYWORDS).flatMap(([keyword, variable]) => {
    // A variable written into the string would override the service, which should win over it.
    const isInherited = variable && (service === undefined || keyword === "service");
    const value = given[keyword as Keyword] ?? (isInherited ? env[variable] : undefined);
    if (value === undefined || /password$|^oauth|^scram/.test(keyword)) return [];
    const isPlain = /^[^\s'\\]+$/.test(value);
    return `${keyword}=${isPlain ? value : `'${value.replace(/['\\]/g, "\\$&")}'`}`;
  }).join(" ");
}

async function gatherValues(conninfo: string, env: Environment, home: string): Promise<Values> {
  const given = parseConninfo(conninfo);
  refuseStraySecrets(given);
  const service = given.service ?? env.PGSERVICE;
  const values = {
    ...service === undefined ? {} : await readService(service, env, home),
    ...given,
  };
  for (const [keyword, variable] of Object.entries(KEYWORDS)) {
    if (variable && env[variable] !== undefined) values[keyword as Keyword] ??= env[variable];
  }
  if (env.PGREQUIRESSL?.startsWith("1")) values.sslmode ??= "require";
  refuseStraySecrets(values);
  for (const [keyword, value] of Object.entries(values)) refuseNul(keyword, value);
  return values;
}

/** `user= password=x` makes "password=x" the user's name, which messages would then print. */
function refuseStraySecrets(values: Values): void {
  for (const [keyword, value] of Object.entries(values)) {
    if (/password$|^oauth/.test(keyword) || !/password\s*=|^postgres(ql)?:\/\//.test(value)) {
      continue;
    }
    throw settingsError(
      `The value of ${keyword} looks like a connection string or a password setting`,
      `Give ${keyword} only its own value. Write an empty one as ${keyword}=''`,
    );
  }
}

/** A zero byte would end the value on the wire and turn the rest into another setting. */
function refuseNul(keyword: string, value: string): void {
  if (value.includes("\0")) {
    throw settingsError(`The value of ${keyword} has a zero byte`, "Remove it");
  }
}

/** Refuses the unsupported settings that affect security or the protocol, and warns of the others. */
function checkSupport(values: Values, hosts: Host[], onWarning?: WarningHandler): void {
  const refuse = (keyword: Keyword, reason: string): never => {
    throw settingsError(`Cannot honour ${keyword}: ${reason}`, `Remove ${whereSet(keyword)}`);
  };
  if (choice(values, "gssencmode", ["prefer", "disable", "require"]) === "require") {
    refuse("gssencmode", "walsieve encrypts with TLS only");
  }
  if (values.requirepeer && hosts.some(socketPath)) {
    refuse("requirepeer", "the runtime cannot tell who is behind a socket");
  }
  if (values.sslcertmode === "require") {
    refuse("sslcertmode", "the runtime cannot tell whether the server asked for a certificate");
  }
  if (values.min_protocol_version && values.min_protocol_version !== "3.0") {
    refuse("min_protocol_version", "walsieve speaks protocol 3.0");
  }
  for (const keyword of Object.keys(values) as Keyword[]) {
    if (!values[keyword]) continue;
    if (/^(oauth|scram)_/.test(keyword)) {
      refuse(keyword, "walsieve logs in by password or certificate");
    }
    if (/^(keepalives_|tcp_user_timeout|sslkeylogfile)/.test(keyword)) {
      const message = `${keyword} has no effect, because the runtime does not offer it`;
      onWarning?.({ code: "SOURCE_SETTING_IGNORED", message });
    }
  }
}

/** In a password file, a default socket folder goes by the name localhost. */
function passwordFileNames({ host, hostaddr }: Host): string[] {
  const isDefault = DEFAULT_SOCKET_FOLDERS.includes(host) || host === "/run/postgresql";
  return isDefault ? [host, "localhost"] : [host || hostaddr!];
}

function integer(values: Values, keyword: Keyword): number | undefined {
  const text = values[keyword];
  if (text === undefined) return undefined;
  if (/^\s*[+-]?\d{1,9}\s*$/.test(text)) return Number(text);
  throw settingsError(
    `Invalid ${keyword}: expected a whole number, found "${text}"`,
    `Correct ${whereSet(keyword)}`,
  );
}

function allowedMethods(list: string | undefined): string[] {
  if (!list) return METHODS;
  const negated = list.startsWith("!");
  const items = list.split(",");
  const named = METHODS.filter((method) => items.includes(negated ? `!${method}` : method));
  if (named.length !== items.length) {
    throw settingsError(
      `Invalid require_auth: expected some of ${METHODS.join(", ")}, each once, with "!" before ` +
        `all or none of them, found "${list}"`,
      `Correct ${whereSet("require_auth")}`,
    );
  }
  return METHODS.filter((method) => named.includes(method) !== negated);
}

/** The operating system's account, which a container may lack for the user that it runs as. */
async function account(): Promise<{ username: string; homedir: string } | undefined> {
  const { userInfo } = await import("node:os");
  try {
    return userInfo();
  } catch {
    return undefined;
  }
}
