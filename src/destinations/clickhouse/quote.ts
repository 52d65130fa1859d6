// Makes names and values safe to put in ClickHouse's SQL.

const encoder = new TextEncoder();

function escaped(code: number): string {
  return `\\x${code.toString(16).padStart(2, "0")}`;
}

/** The name of a database, table, column or cluster. */
export function quoteName(name: string): string {
  return `\`${name.replace(/[`\\\p{Cc}]/gu, (found) => escapeBytes(encoder.encode(found)))}\``;
}

/** A string literal. Bytes need not be UTF-8. */
export function quoteText(text: string | Uint8Array): string {
  const bytes = typeof text === "string" ? encoder.encode(text) : text;
  const isSafe = (byte: number): boolean =>
    byte >= 0x20 && byte < 0x7f && byte !== 0x27 && byte !== 0x5c;
  const parts = Array.from(bytes, (byte) => (isSafe(byte) ? String.fromCharCode : escaped)(byte));
  return `'${parts.join("")}'`;
}

function escapeBytes(bytes: Uint8Array): string {
  return Array.from(bytes, escaped).join("");
}
