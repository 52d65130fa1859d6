// `xml` is stored as it was entered. On output, PostgreSQL rewrites the XML declaration without
// its encoding, and drops it altogether if it says nothing else of interest.

import { checked, type Payload, type Print } from "./payload.ts";

const LINE_FEED = 0x0a;
const SPACE = String.raw`[ \t\r\n]`;
const attribute = (name: string, value: string): string =>
  `${SPACE}+${name}${SPACE}*=${SPACE}*${value}`;

const DECLARATION = new RegExp(
  String.raw`^<\?xml${attribute("version", `(?<version>"[^"]*"|'[^']*')`)}` +
    `(?:${attribute("encoding", `(?:"[^"]*"|'[^']*')`)})?` +
    `(?:${attribute("standalone", `(?<standalone>"(?:yes|no)"|'(?:yes|no)')`)})?` +
    String.raw`${SPACE}*\?>`,
);

/** The text up to the first `?>` outside quotes, if it is ASCII, as a declaration must be. */
function possibleDeclaration(value: Payload): string {
  const bytes = value.slice(0, value.size);
  if (bytes[0] !== 0x3c || bytes[1] !== 0x3f) return "";
  let quote = 0;
  for (let at = 2; at < bytes.length && bytes[at] < 0x80; at++) {
    const byte = bytes[at];
    if (quote !== 0) quote = byte === quote ? 0 : quote;
    else if (byte === 0x22 || byte === 0x27) quote = byte;
    else if (byte === 0x3e) return new TextDecoder().decode(bytes.subarray(0, at + 1));
  }
  return "";
}

export const printXml: Print = checked((value, out) => {
  const match = DECLARATION.exec(possibleDeclaration(value));
  const version = match?.groups?.version.slice(1, -1) ?? "1.0";
  const standalone = match?.groups?.standalone?.slice(1, -1);
  let body = match?.[0].length ?? 0;
  if (version !== "1.0" || standalone) {
    out.ascii(`<?xml version="${version}"${standalone ? ` standalone="${standalone}"` : ""}?>`);
  } else if (body < value.size && value.uint8(body) === LINE_FEED) {
    // PostgreSQL drops this line feed even where there was no declaration.
    body++;
  }
  out.append(value.slice(body, value.size - body));
});
