// The command that `undo` and `transactions` point to, for what the WAL alone cannot bring back.

const MAX_NAMED_TABLES = 5;
/** A name that is its own pattern, and needs no quotes for a shell. */
const PLAIN_NAME = /^[a-z0-9_]+\.[a-z0-9_]+$/;

/**
 * The user must fill in the words in capitals.
 *
 * @param tables Each as `schema.table`.
 */
export function restoreCommand(xid: number, tables: readonly string[]): string {
  const names = [...new Set(tables)];
  const isShort = names.length > 0 && names.length <= MAX_NAMED_TABLES;
  const patterns = isShort && names.every((name) => PLAIN_NAME.test(name)) ? names : ["TABLE"];
  const choice = patterns.map((pattern) => `--table ${pattern}`).join(" ");
  return `walsieve restore ARCHIVE --backup BACKUP --dbname DB --before-xid ${xid} ${choice}`;
}
