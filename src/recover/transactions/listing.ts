// How a commit is spelt: as lines of a table for people, or as one line of JSON.

import { formatBytes, formatCount, plural, printable, printableJson } from "../../base/wording.ts";
import { formatLsn } from "../../wal/lsn.ts";
import { formatTime } from "../../wal/time.ts";
import { type Commit, recoveryTargetOf, type RelationChanges, totalOf } from "./commit.ts";

/** One thing that a commit did to one relation. */
interface Change {
  readonly action: string;
  /** 0 for an action on the relation as a whole. */
  readonly rows: number;
  readonly relation: RelationChanges;
}

/** A commit gets at most this many lines for its changes. */
const MAX_CHANGES = 8;
/** These lose a table's rows with no record of each, so they come before any count. */
const WHOLE_TABLE = ["DROP", "TRUNCATE"];

/** Spells commits as they come, so it takes the widths of its columns from the first. */
export class CommitTable {
  #xidWidth = 0;
  #lsnWidth = 0;

  /** The commit's lines, after the heading if it is the first. */
  format(commit: Commit): string {
    const [xid, lsn] = [String(commit.xid), formatLsn(commit.lsn)];
    let text = "";
    if (this.#xidWidth === 0) {
      this.#xidWidth = Math.max(xid.length + 1, 4);
      // The second half of an LSN has up to eight digits.
      this.#lsnWidth = lsn.indexOf("/") + 9;
      const heading = cells("change", "rows", "table");
      text = `${this.#start("xid", "committed (UTC)", "lsn", "WAL")}${heading}\n`;
    }
    const time = formatTime(commit.time).slice(0, 19).replace("T", " ");
    const start = this.#start(xid, time, lsn, formatBytes(commit.bytes));
    return `${text}${start}${linesOf(commit).join(`\n${" ".repeat(start.length)}`)}\n`;
  }

  #start(xid: string, time: string, lsn: string, bytes: string): string {
    return `${xid.padStart(this.#xidWidth)}  ${time.padEnd(19)}  ${lsn.padEnd(this.#lsnWidth)}` +
      `${bytes.padStart(10)}  `;
  }
}

function cells(action: string, rows: string, name: string): string {
  return `${action} ${rows.padStart(17 - action.length)}  ${name}`;
}

function linesOf(commit: Commit): string[] {
  const changes = changesOf(commit);
  const shown = changes.length > MAX_CHANGES ? changes.slice(0, MAX_CHANGES - 1) : changes;
  const lines = shown.map(({ action, rows, relation }) =>
    cells(action, rows ? formatCount(rows) : "", printable(relation.name))
  );
  if (changes.length > shown.length) {
    lines.push(`and ${plural(changes.length - shown.length, "more change")}; --json has all`);
  }
  const { droppedDatabase } = commit;
  if (droppedDatabase) lines.push(cells("DROP DATABASE", "", printable(droppedDatabase.name)));
  if (lines.length === 0) {
    const { largestRelation } = commit;
    // The first part of the name is the database's, unless the catalog is shared.
    const name = largestRelation?.replace(/^[^.]*\.(?=.*\.)/, "");
    lines.push(name ? cells("other", "", printable(name)) : "no logged change");
  }
  if (commit.isPartial) lines.push("(partial: it may have done more)");
  return lines;
}

/** The chosen relations first, and among those the greatest loss. Capitals mark a loss of rows. */
function changesOf({ relations }: Commit): Change[] {
  const changes: Change[] = [];
  const hasNewFile = relations.some((each) =>
    each.isTable && (each.truncates > 0 || each.ddl === "rewritten")
  );
  for (const relation of relations) {
    const { isTable, inserts, updates, deletes, truncates, ddl } = relation;
    if (deletes > 0) changes.push({ action: "DELETE", rows: deletes, relation });
    if (updates > 0) changes.push({ action: "update", rows: updates, relation });
    if (inserts > 0) changes.push({ action: "insert", rows: inserts, relation });
    if (truncates > 0) changes.push({ action: "TRUNCATE", rows: 0, relation });
    // A table's indexes get new files when it does.
    if (!ddl || (!isTable && ddl === "rewritten" && hasNewFile)) continue;
    changes.push({ action: isTable && ddl === "dropped" ? "DROP" : ddl, rows: 0, relation });
  }
  const weightOf = ({ action, rows, relation }: Change): number =>
    WHOLE_TABLE.includes(action) ? Number.MAX_SAFE_INTEGER : rows + Number(relation.isTable);
  return changes.sort((a, b) =>
    Number(b.relation.isChosen) - Number(a.relation.isChosen) || weightOf(b) - weightOf(a)
  );
}

export function commitJson(commit: Commit): string {
  const { xid, relations } = commit;
  const tables = relations.filter(({ isTable }) => isTable);
  const others = relations.filter(({ isTable }) => !isTable);
  const [setting, target] = recoveryTargetOf(commit);
  const json = printableJson({
    xid,
    time: formatMicroseconds(commit.time),
    lsn: formatLsn(commit.lsn),
    first_lsn: formatLsn(commit.firstLsn),
    wal_bytes: commit.bytes,
    partial: commit.isPartial,
    ...totalOf(commit),
    tables: tables.map(({ name, inserts, updates, deletes, truncates, ddl = null }) => (
      { name, inserts, updates, deletes, truncates, ddl }
    )),
    other_relations: others.map(({ name, ddl }) => ({ name, ddl })),
    largest_relation: commit.largestRelation ?? null,
    dropped_database: commit.droppedDatabase?.name,
    [setting]: target,
    recovery_target_inclusive: false,
  });
  return `${json}\n`;
}

/** In ISO 8601, exactly, so that a limit of a range can be copied from it. */
export function formatMicroseconds(time: bigint): string {
  return formatTime(time).replace("Z", `${String(time % 1000n).padStart(3, "0")}Z`);
}
