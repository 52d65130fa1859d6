// Reads from the source the rows whose updates left a long value unchanged that nothing could supply.
//
// The row is read by its TID, and gets the update's version. If another row is there by then, or none, a
// later change in the stream has seen to that, and outranks whatever is read here. That change finds the
// outdated row only by the same key, so a table that gets another order before then is loaded again.

import { ByteWriter } from "../../../base/byte_writer.ts";
import { clock } from "../../../base/clock.ts";
import { type Log, WalsieveError } from "../../../base/errors.ts";
import { retry } from "../../../base/retry.ts";
import { pause } from "../../../base/waiting.ts";
import type { TableShape } from "../../../catalog/shape.ts";
import type { Texts, Transaction } from "../../../decode/change_batch.ts";
import { formatTid } from "../../../decode/tids.ts";
import { lockTables } from "../../../load/locked_tables.ts";
import { isPassing, NotYet, RangeSession, type RangeSource } from "../../../load/range_session.ts";
import { flushedEnd, seesCommits } from "../../../load/visibility.ts";
import type { Connection } from "../../../pg/connection.ts";
import { Halted } from "../../../run/stage.ts";
import type { Lsn } from "../../../wal/lsn.ts";
import type { Database } from "../database.ts";
import { labelOf, type Target } from "../target.ts";
import type { Version } from "../version.ts";
import { MAX_WAITING_BYTES } from "./job.ts";
import { RowCopier } from "./row_copier.ts";

const ROWS_PER_QUERY = 1000;
/** The stream waits for these rows, so they are tried for a few seconds only. */
const ATTEMPTS = 6;
/** A source that cannot be reached gives no table any rows, so the stream may as well wait out a restart. */
const RESTART_MILLISECONDS = 120_000;
/** A standby sends WAL before it replays it, and may put that off for 30 s to let a query finish. */
const VISIBLE_MILLISECONDS = 60_000;
const POLL_MILLISECONDS = 20;
const DELAYS = { firstMilliseconds: 50, maxMilliseconds: 1000 };

/** The rows of one file that a batch lacks. */
export class WantedRows {
  /** By TID. */
  readonly versions = new Map<number, Version>();
  readonly xids = new Set<number>();
  lastCommitLsn: Lsn = 0n;

  constructor(readonly shape: TableShape, readonly file: number, readonly target: Target) {}

  add(tid: number, version: Version, { xid, commitLsn }: Transaction): void {
    this.versions.set(tid, version.copy());
    this.xids.add(xid);
    this.lastCommitLsn = commitLsn;
  }
}

/** The source has rewritten, altered or dropped the table beyond the stream's position, and before `lsn`. */
export class TableAltered extends Error {
  constructor(readonly lsn: Lsn) {
    super("it was altered before a long value that an update left unchanged could be read");
  }
}

export class Refetcher {
  /** How many rows it has read. */
  rowCount = 0;
  readonly #session: RangeSession;
  readonly #database: Database;
  readonly #texts: Texts;
  #isClosed = false;
  readonly #halted: AbortSignal;
  readonly #log: Log;

  constructor(source: RangeSource, database: Database, texts: Texts, halted: AbortSignal) {
    this.#halted = halted;
    this.#log = source.log;
    this.#session = new RangeSession(source);
    this.#database = database;
    this.#texts = texts;
  }

  /**
   * Sends the rows to their target. Calls must not overlap. Some may have changed again, and the result
   * is an LSN beyond any such change.
   */
  async fetch(wanted: WantedRows): Promise<Lsn> {
    let endLsn: Lsn = 0n;
    const copier = new RowCopier(wanted.shape, wanted.target, this.#texts);
    const into = `${this.#database.sql.table(wanted.target.name)} (${copier.encoder.columnList})`;
    const out = new ByteWriter();
    const send = async (): Promise<void> => {
      if (out.length > 0) await this.#database.insert(into, out.written());
      out.clear(2 * MAX_WAITING_BYTES);
    };
    const onRow = (): Promise<void> | undefined => {
      this.rowCount++;
      return out.length > MAX_WAITING_BYTES ? this.#session.awaitFlush().then(send) : undefined;
    };
    const sink = { out, versionOf: (tid: number) => wanted.versions.get(tid)!, onRow };
    const all = [...wanted.versions.keys()];
    for (let from = 0; from < all.length; from += ROWS_PER_QUERY) {
      const tids = all.slice(from, from + ROWS_PER_QUERY).map((tid) => `"${formatTid(tid)}"`);
      await this.#withSource(wanted, async (connection) => {
        out.length = 0;
        await awaitVisible(connection, wanted);
        const table = (await lockTables(connection, [wanted])).get(wanted.shape.oid);
        if (table) await copier.copy(connection, table, `ctid = ANY ('{${tids}}'::tid[])`, sink);
        await connection.query("COMMIT");
        endLsn = await flushedEnd(connection);
        if (!table) throw new TableAltered(endLsn);
      });
      await send();
    }
    return endLsn;
  }

  close(): Promise<void> {
    this.#isClosed = true;
    return this.#session.close();
  }

  async #withSource(
    wanted: WantedRows,
    work: (connection: Connection) => Promise<void>,
  ): Promise<void> {
    let waits = 0;
    const mayPass = (error: unknown): boolean =>
      error instanceof NotYet ? ++waits < ATTEMPTS : isPassing(error);
    const onRetry = (error: unknown): void => {
      if (error instanceof NotYet) return;
      const message = `Rows of ${labelOf(wanted.shape)} must be read from the source, and that ` +
        `will be tried again. ${(error as Error).message}`;
      this.#log.warn({ code: "LOAD_RETRY", message });
    };
    const limits = { timeoutMilliseconds: RESTART_MILLISECONDS, signal: this.#halted };
    try {
      await retry(() => this.#session.use(work), { ...DELAYS, ...limits, mayPass, onRetry });
    } catch (error) {
      if (this.#isClosed) throw new Halted();
      if (error instanceof NotYet) {
        throw notFetched(wanted, `it waited in vain for ${error.message}`);
      }
      const isOfSource = error instanceof WalsieveError && error.code.startsWith("SOURCE_");
      throw isOfSource ? notFetched(wanted, error.message, error.remedy) : error;
    }
  }
}

async function awaitVisible(connection: Connection, wanted: WantedRows): Promise<void> {
  const deadline = clock.now() + VISIBLE_MILLISECONDS;
  while (!await seesCommits(connection, wanted.xids, wanted.lastCommitLsn)) {
    if (clock.now() > deadline) throw notFetched(wanted, "the update is not visible there yet");
    await pause(POLL_MILLISECONDS);
  }
}

function notFetched({ shape }: WantedRows, cause: string, remedy?: string): WalsieveError {
  return new WalsieveError(
    "CLICKHOUSE_UNCHANGED",
    `An update of ${labelOf(shape)} left a long value unchanged that walsieve does not have, and ` +
      `its row cannot be read from the source: ${cause}`,
    remedy ?? "A new stream with a store of long values (--toast) seldom needs such rows",
  );
}
