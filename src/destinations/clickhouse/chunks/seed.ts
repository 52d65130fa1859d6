// Copies the chunks that a load's snapshot sees.
//
// They are stamped just before the stream's position, and the stream then adds only what the snapshot
// does not see. No commit has that stamp, since records are aligned.

import { WalsieveError } from "../../../base/errors.ts";
import type { Load } from "../../../run/destination.ts";
import type { Connection } from "../../../pg/connection.ts";
import { copyOut } from "../../../pg/copy_out.ts";
import { quoteIdentifier } from "../../../pg/quote.ts";
import { badReply } from "../../../pg/reply.ts";
import { viewOf } from "../../../base/bytes.ts";
import type { ChunkCounts } from "./counts.ts";
import { ORIGINAL_SQL } from "./repack.ts";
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
/** ClickHouse limits the length of a statement. */
const OWNERS_AT_ONCE = 5000;

/** Throws unless the role may read TOAST tables, which owning their tables does not allow. */
export async function requireToastAccess(sql: Connection): Promise<void> {
  const [[mayRead]] = await sql.query("SELECT pg_has_role('pg_read_all_data', 'USAGE')");
  if (mayRead === "t") return;
  throw new WalsieveError(
    "SOURCE_NOT_READY",
    `Role ${sql.user} may not read the TOAST tables that seed the chunk store`,
    `Run GRANT pg_read_all_data TO ${
      quoteIdentifier(sql.user)
    }; or pass --toast shadow to a new stream`,
  );
}

export async function seedChunks(
  connection: Connection,
  load: Load,
  tables: ChunkTables,
  writer: ChunkWriter,
  counts: ChunkCounts,
): Promise<void> {
  const owners = load.tables.map(({ oid }) => oid);
  if (owners.length === 0) return;
  await requireToastAccess(connection);
  // Chunks of these tables may be left from an unfinished seed, or from when they were last chosen.
  await writer.flush();
  for (let from = 0; from < owners.length; from += OWNERS_AT_ONCE) {
    await tables.erase(`owner IN (${owners.slice(from, from + OWNERS_AT_ONCE)})`);
  }
  const toasts = await connection.query(
    `SELECT owner, reltoastrelid, reltoastrelid::regclass
     FROM pg_class, coalesce(${ORIGINAL_SQL}, oid::int8) owner
     WHERE owner = ANY ($1::int8[]) AND reltoastrelid <> 0`,
    [`{${owners}}`],
  );
  for (const [owner, relation, name] of toasts) {
    const stamp = {
      relation: Number(relation),
      owner: Number(owner),
      file: 0,
      block: 0,
      line: 0,
      commitLsn: load.lsn - 1n,
      lsn: load.shapeLsn,
    };
    // The TOAST table alone can be rewritten until this statement locks it, so it names the file too.
    const statement = `COPY (SELECT (SELECT pg_relation_filenode(${stamp.relation})),
      ctid, chunk_id, chunk_seq, chunk_data FROM ${name}) TO STDOUT (FORMAT binary)`;
    let skipped = COPY_HEADER_BYTES;
    await copyOut(connection, statement, (message) => {
      const row = message.subarray(skipped);
      const view = viewOf(row);
      skipped = 0;
      if (row.length === COPY_TRAILER_BYTES) return undefined;
      const isChunk = row.length > Row.data && view.getInt16(0) === FIELD_COUNT &&
        view.getInt32(Row.size) === row.length - Row.data;
      if (!isChunk) throw badReply(`a chunk of ${name}`, `another row, of ${row.length} bytes`);
      stamp.file = view.getUint32(Row.file);
      stamp.block = view.getUint32(Row.block);
      stamp.line = view.getUint16(Row.line);
      const [valueId, sequence] = [view.getUint32(Row.valueId), view.getInt32(Row.sequence)];
      writer.birth(stamp, valueId, sequence, row.subarray(Row.data));
      counts.seeded_chunks++;
      return writer.makeRoom();
    });
  }
  await writer.flush();
}
