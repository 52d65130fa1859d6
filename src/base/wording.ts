// Numbers and tables for people. `Intl` is avoided: loading it takes longer than filtering a segment.

export function formatCount(count: number): string {
  return String(count).replace(/\B(?=(\d{3})+$)/g, ",");
}

export function plural(count: number, noun: string): string {
  return `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** In PostgreSQL's units, where a kB is 1,024 bytes. */
export function formatBytes(bytes: number): string {
  const step = bytes < 1024 ? 0 : Math.min(4, Math.floor(Math.log2(bytes) / 10));
  return `${(bytes / 1024 ** step).toFixed(step && 1)} ${["B", "kB", "MB", "GB", "TB"][step]}`;
}

export function formatShare(part: number, whole: number): string {
  const percent = 100 * part / whole || 0;
  return `${percent.toFixed(percent > 0 && percent < 1 ? 2 : 1)}%`;
}

/** A bar in eighths of a column. */
export function shareBar(part: number, whole: number, columns = 20): string {
  const eighths = Math.round(8 * columns * part / whole || 0);
  return "█".repeat(eighths >> 3) + ["", ..."▏▎▍▌▋▊▉"][eighths & 7];
}

/** A word as it can be pasted into a command line. */
export function forShell(word: string): string {
  return /^[\w./:@,+-][\w./:@,+=-]*$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

/** C0 and C1 controls, Unicode's line breaks, and the marks that reorder the text around them. */
const CONTROLS = /[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu;

/** Escapes control characters. Names come from the database, and must not command a terminal. */
export function printable(text: string): string {
  return text.replace(
    CONTROLS,
    (control) => control <= "\xff" ? `\\x${hexOf(control, 2)}` : `\\u${hexOf(control, 4)}`,
  );
}

/** As `JSON.stringify`, which leaves the control characters beyond C0 unescaped. */
export function printableJson(value: unknown, indent?: number): string {
  return JSON.stringify(value, undefined, indent)
    .replace(CONTROLS, (control) => control === "\n" ? control : `\\u${hexOf(control, 4)}`);
}

function hexOf(character: string, digits: number): string {
  return character.charCodeAt(0).toString(16).padStart(digits, "0");
}

/** Aligns the first and last columns left and the others right. */
export function formatTable(rows: readonly (readonly string[])[]): string {
  const widths = rows[0].map((_, column) =>
    rows.reduce((width, row) => Math.max(width, row[column].length), 0)
  );
  const pad = (cell: string, column: number): string =>
    column === 0 || column === widths.length - 1
      ? cell.padEnd(widths[column])
      : cell.padStart(widths[column]);
  return rows.map((row) => `${row.map(pad).join("  ").trimEnd()}\n`).join("");
}
