// Parses the three forms of a libpq connection string. A mistyped password can end up in any part
// of one, so errors here say where the fault is and do not quote the text.

import type { WalsieveError } from "../base/errors.ts";
import { isKeyword, settingsError, type Values } from "./keywords.ts";

const URL_PREFIX = /^postgres(?:ql)?:\/\//;

/** Parses a URL, `key=value` pairs or a bare database name, without applying any default. */
export function parseConninfo(text: string): Values {
  if (URL_PREFIX.test(text)) return parseUrl(text.replace(URL_PREFIX, ""));
  if (/^[^=]*(:\/\/|:[^=]*@)/.test(text)) {
    throw badUrl("it does not start with postgresql:// or postgres://");
  }
  if (text.includes("=")) return parsePairs(text);
  return text === "" ? {} : { dbname: text };
}

/** The same connection string for another database, as `key=value` pairs. */
export function withDatabase(conninfo: string, dbname: string): string {
  const quoted = (value: string): string =>
    /^[\w./,:-]+$/.test(value) ? value : `'${value.replace(/['\\]/g, "\\$&")}'`;
  return Object.entries({ ...parseConninfo(conninfo), dbname })
    .map(([keyword, value]) => `${keyword}=${quoted(value)}`).join(" ");
}

function parsePairs(text: string): Values {
  const values: Values = {};
  // Only ASCII white space separates pairs: a no-break space is part of a value.
  const name = /[ \t-\r]*([^= \t-\r]*)[ \t-\r]*(=?)[ \t-\r]*/y;
  const value = /'((?:[^'\\]|\\.)*)'|(?!')((?:[^\\ \t-\r]|\\.?)*)/ys;
  for (let at = 0;; at = value.lastIndex) {
    name.lastIndex = at;
    const [, keyword, equals] = name.exec(text)!;
    if (!keyword && !equals) return values;
    if (!equals) throw badPairs(`expected "=" after the word that follows character ${at}`);
    value.lastIndex = name.lastIndex;
    const match = value.exec(text);
    if (!match) throw badPairs(`the quote at character ${name.lastIndex + 1} is never closed`);
    store(values, keyword, (match[1] ?? match[2]).replace(/\\(.?)/gs, "$1"));
  }
}

function parseUrl(text: string): Values {
  const [, user, password, hosts, database, query] =
    /^(?:([^:@/]*)(?::([^@/]*))?@)?([^/?]*)(?:\/([^?]*))?(?:\?(.*))?$/s.exec(text)!;
  // libpq reads on, and then prints a piece of the password as a host, user or database.
  if (`${hosts}${database}`.includes("@") || user?.includes("?")) {
    throw badUrl('it has an "@" that does not end the user name and password');
  }
  const addresses = hosts.split(",").map((address) => {
    const match = /^(?:\[([^\]]+)\]|(?!\[)([^:]*))(?::(.*))?$/s.exec(address);
    if (!match) throw badUrl("expected an IPv6 address in the form [::1] or [::1]:5432");
    return { host: match[1] ?? match[2], port: match[3] ?? "" };
  });
  const host = addresses.map(({ host }) => host).join(",");
  const port = addresses.map(({ port }) => port).join(",");

  const values: Values = {};
  for (const [keyword, part] of Object.entries({ user, password, host, port, dbname: database })) {
    if (part) store(values, keyword, decode(part));
  }
  for (const parameter of query ? query.replace(/&$/, "").split("&") : []) {
    const parts = parameter.split("=");
    if (parts.length !== 2) throw badUrl('expected exactly one "=" in each query parameter');
    const [keyword, value] = parts.map(decode);
    if (keyword === "ssl" && value === "true") values.sslmode = "require";
    else store(values, keyword, value);
  }
  return values;
}

function decode(part: string): string {
  try {
    return decodeURIComponent(part);
  } catch {
    throw badUrl('it has a "%" that does not start percent-encoded UTF-8');
  }
}

function store(values: Values, keyword: string, value: string): void {
  if (isKeyword(keyword)) {
    values[keyword] = value;
  } else if (keyword === "requiressl") {
    values.sslmode = value.startsWith("1") ? "require" : "prefer";
  } else {
    // After a password, an unknown word may be the rest of that password.
    const printable = /^\w+$/.test(keyword) && !("password" in values || "sslpassword" in values);
    throw settingsError(
      `The connection string has an unknown keyword${printable ? `, "${keyword}"` : ""}`,
      "Use libpq's keywords, such as host, port, dbname, user and sslmode, and quote or " +
        "percent-encode a password that has special characters",
    );
  }
}

function badPairs(fault: string): WalsieveError {
  return settingsError(
    `Cannot read the connection string: ${fault}`,
    "Write key=value pairs, with single quotes round a value that is empty or has spaces, and a " +
      "backslash before each quote or backslash in it",
  );
}

function badUrl(fault: string): WalsieveError {
  return settingsError(
    `Cannot read the connection URL: ${fault}`,
    "Write postgresql://user:password@host:port/database?key=value, and percent-encode special " +
      "characters in each part: %40 for @, %2F for /, %3D for =, %25 for %",
  );
}
