// Copies the chunks that a table had before the stream began to follow it.
//
// They are stamped just before the load's LSN. No commit has that stamp, since records are aligned. A chunk
// that is born later may be copied too, and is then outranked by its birth in the stream.

import { viewOf } from "../../../base/bytes.ts";
import { WalsieveError } from "../../../base/errors.ts";
import { type BlockRange, inRange } from "../../../load/block_ranges.ts";
import type { LockedTable } from "../../../load/locked_tables.ts";
import type { Connection } from "../../../pg/connection.ts";
import { copyOut } from "../../../pg/copy_out.ts";
import { quoteIdentifier } from "../../../pg/quote.ts";
import { badReply } from "../../../pg/reply.ts";
import type { Chunk } from "../../../restore/toast_values.ts";
import type { Task } from "../load/task.ts";
import type { ChunkCounts } from "./counts.ts";
import type { ChunkTables } from "./tables.ts";
import type { ChunkWriter } from "./writer.ts";

/** Offsets in a row of binary COPY, in which each field follows its length. */
const Row = {
  file: 6,
  block: 14,
  line: 18,
  valueId: 24,
  sequence: 32,
  size: 36,
  data: 40,
} as const;
const FIELD_COUNT = 5;
const COPY_HEADER_BYTES = 19;
const COPY_TRAILER_BYTES = 2;

/** Takes a chunk and its place. If it returns a promise, the next must wait for that. */
export type ChunkSink = (
  place: { readonly file: number; readonly block: number; readonly line: number },
  chunk: Chunk,
) => Promise<void> | undefined;

type Seeded = Pick<Task, "oid" | "mark">;

/** Throws unless the role may read TOAST tables, which owning their tables does not allow. */
export async function requireToastAccess(sql: Connection): Promise<void> {
  const [[mayRead]] = await sql.query("SELECT pg_has_role('pg_read_all_data', 'USAGE')");
  if (mayRead === "t") return;
  throw new WalsieveError(
    "SOURCE_NOT_READY",
    `Role ${sql.user} may not read the TOAST tables, whose long values walsieve keeps in ClickHouse`,
    `Run GRANT pg_read_all_data TO ${
      quoteIdentifier(sql.user)
    }; or pass --toast disabled to a new stream`,
  );
}

export class ChunkSeeder {
  readonly #tables: ChunkTables;
  readonly #writer: ChunkWriter;
  readonly #counts: ChunkCounts;

  constructor(tables: ChunkTables, writer: ChunkWriter, counts: ChunkCounts) {
    this.#tables = tables;
    this.#writer = writer;
    this.#counts = counts;
  }

  /** Erases what the store has of these tables from before their loads, since it may have missed deaths. */
  async prepare(tasks: readonly Seeded[]): Promise<void> {
    const owners = new Set(this.#writer.relations.values());
    const conditions = tasks.filter(({ oid }) => owners.has(oid))
      .map(({ oid, mark }) => `(owner = ${oid} AND commit_lsn < ${mark.lsn})`);
    if (conditions.length > 0) {
      await this.#writer.inOrder(() => this.#tables.erase(conditions.join(" OR ")));
    }
  }

  /** The chunks are durable after the next {@link flush}. */
  async copy(
    connection: Connection,
    task: Seeded,
    { oid: relation, name }: LockedTable["toast"],
    range: BlockRange,
  ): Promise<void> {
    const seed = this.sinkFor(task, relation);
    // The TOAST table alone can be rewritten until this statement locks it, so it names the file too.
    const statement = `COPY (SELECT (SELECT pg_relation_filenode(${relation})),
      ctid, chunk_id, chunk_seq, chunk_data FROM ${name} WHERE ${
      inRange(range)
    }) TO STDOUT (FORMAT binary)`;
    let skipped = COPY_HEADER_BYTES;
    await copyOut(connection, statement, (message) => {
      const row = message.subarray(skipped);
      const view = viewOf(row);
      skipped = 0;
      if (row.length === COPY_TRAILER_BYTES) return undefined;
      const isChunk = row.length > Row.data && view.getInt16(0) === FIELD_COUNT &&
        view.getInt32(Row.size) === row.length - Row.data;
      if (!isChunk) throw badReply(`a chunk of ${name}`, `another row, of ${row.length} bytes`);
      const [file, block] = [view.getUint32(Row.file), view.getUint32(Row.block)];
      const [valueId, sequence] = [view.getUint32(Row.valueId), view.getInt32(Row.sequence)];
      const data = row.subarray(Row.data);
      return seed({ file, block, line: view.getUint16(Row.line) }, { valueId, sequence, data });
    });
  }

  /** @param relation The OID of the task's TOAST table. */
  sinkFor({ oid: owner, mark }: Seeded, relation: number): ChunkSink {
    const commitLsn = BigInt(mark.lsn) - 1n;
    const stamp = { relation, owner, file: 0, block: 0, line: 0, commitLsn, lsn: 0n };
    return (place, { valueId, sequence, data }) => {
      this.#writer.birth(Object.assign(stamp, place), valueId, sequence, data);
      this.#counts.seeded_chunks++;
      return this.#writer.makeRoom();
    };
  }

  flush(): Promise<void> {
    return this.#writer.flush();
  }
}
