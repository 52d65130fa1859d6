// Reads a source table by ranges of blocks, and hashes its rows as the sink would encode them.

import { clock } from "../../../base/clock.ts";
import { WalsieveError } from "../../../base/errors.ts";
import { ByteWriter } from "../../../base/byte_writer.ts";
import type { TableShape } from "../../../catalog/shape.ts";
import type { Texts } from "../../../decode/change_batch.ts";
import type { EntryCursor } from "../../../decode/entry.ts";
import { Presence, type RowText } from "../../../decode/row_text.ts";
import { formatTid } from "../../../decode/tids.ts";
import { inRange } from "../../../load/block_ranges.ts";
import { lockTables } from "../../../load/locked_tables.ts";
import { NotYet } from "../../../load/range_session.ts";
import { asText } from "../../../load/text_rows.ts";
import { copyRows } from "../load/row_copier.ts";
import { idsOf, type Target, type TargetColumn } from "../target.ts";
import type { DigestLog } from "./digest_log.ts";
import { Hasher, keyColumnsOf } from "./digests.ts";
import type { SourceSession } from "./source_session.ts";

/** A table or partition as the server describes it. */
export interface Relation {
  /** The `relNumber` of its file. */
  readonly file: number;
  readonly isPopulated: boolean;
  /** The planner's estimate of its size. */
  readonly blocks: number;
  /** Differs after DDL that may change its rows or their text. */
  readonly fingerprint: string;
}

/** One row, as far as a report needs it. */
export interface RowDetails {
  readonly digest: number;
  /** The hash of each of the target's columns. */
  readonly hashes: readonly number[];
  /** The text of each of its key's columns. */
  readonly key: readonly (string | null)[];
}

/** Of a value that names a row, only this many bytes are shown. */
export const SHOWN_BYTES = 100;
/** A range grows or shrinks so that its statement takes about this long. */
const RANGE_MILLISECONDS = 250;
const FIRST_RANGE_BLOCKS = 16;
const MAX_RANGE_BLOCKS = 1024;
/** The hash of a row that the target cannot hold. */
const UNFIT = 0;

const DESCRIBE = `
  SELECT c.oid, pg_relation_filenode(c.oid), relispopulated, relpages,
    concat_ws(' ', pg_relation_filenode(c.oid), relpersistence, relispopulated, nspname, relname,
      (SELECT string_agg(inhparent::text, ',') FROM pg_inherits WHERE inhrelid = c.oid),
      (SELECT md5(string_agg(concat_ws(' ', attname, atttypid, atttypmod, attnotnull), ',' ORDER BY attnum))
        FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0))
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'm')`;

/** By OID, these tables or else all. It takes no lock on them. */
export async function describeRelations(
  session: SourceSession,
  oids?: readonly number[],
): Promise<Map<number, Relation>> {
  const rows = oids
    ? await session.query(`${DESCRIBE} AND c.oid = ANY ($1)`, [`{${oids}}`])
    : await session.query(`${DESCRIBE} AND relpersistence = 'p'`);
  return new Map(rows.map(([oid, file, isPopulated, blocks, fingerprint]) => [
    Number(oid),
    {
      file: Number(file),
      isPopulated: isPopulated === "t",
      blocks: Math.max(1, Number(blocks)),
      fingerprint: fingerprint!,
    },
  ]));
}

export class SourceRows {
  readonly #session: SourceSession;
  readonly #relation: Relation;
  readonly #shape: TableShape;
  readonly #target: Target;
  readonly #text: RowText;

  constructor(
    session: SourceSession,
    relation: Relation,
    shape: TableShape,
    target: Target,
    texts: Texts,
  ) {
    this.#session = session;
    this.#relation = relation;
    this.#target = target;
    // A column that the target lacks is never read.
    const kept = new Set(target.columns.map(({ id }) => id));
    const ids = idsOf(shape);
    const columns = shape.columns.map((column, index) =>
      kept.has(ids[index]) ? column : { ...column, isExcluded: true }
    );
    this.#shape = { ...shape, columns };
    this.#text = texts.newRows(asText(this.#shape));
  }

  /** Adds every row to the log. `onProgress` is told the share that has been read. */
  async readInto(log: DigestLog, onProgress: (share: number) => void): Promise<void> {
    if (!this.#relation.isPopulated) return;
    const { oid } = this.#shape;
    const keys = this.#hasher(keyColumnsOf(this.#target));
    const rows = this.#hasher(this.#target.columns);
    // A block that is added later has only rows that have changed since the comparison's position.
    let blocks = Infinity;
    for (let from = 0, span = FIRST_RANGE_BLOCKS; from < blocks;) {
      const startedAt = clock.now();
      const to = from + span;
      const { items: fields, size } = await this.#read<number>(
        inRange([from, to]),
        (cursor, tid, fields) => fields.push(keys(cursor, tid), rows(cursor, tid), oid, tid),
      );
      blocks = Math.min(blocks, size);
      log.append(fields);
      from = to;
      const ratio = Math.min(4, RANGE_MILLISECONDS / (clock.now() - startedAt));
      span = Math.min(MAX_RANGE_BLOCKS, Math.ceil(span * ratio));
      onProgress(Math.min(1, from / blocks));
    }
  }

  /** By TID, those of these rows that are still there. */
  async details(tids: readonly number[]): Promise<Map<number, RowDetails>> {
    const { columns } = this.#target;
    const digest = this.#hasher(columns);
    const hashers = columns.map((column) => this.#hasher([column]));
    const key = keyColumnsOf(this.#target);
    const list = tids.map((tid) => `"${formatTid(tid)}"`);
    const { items } = await this.#read<[number, RowDetails]>(
      `ctid = ANY ('{${list}}')`,
      (cursor, tid, rows) =>
        rows.push([tid, {
          digest: digest(cursor, tid),
          hashes: hashers.map((hash) => hash(cursor, tid)),
          key: key.map((column) => this.#textOf(cursor, column)),
        }]),
    );
    return new Map(items);
  }

  /** Makes a function that hashes these columns of a row. */
  #hasher(columns: readonly TargetColumn[]): (cursor: EntryCursor, tid: number) => number {
    const hasher = new Hasher(this.#text, this.#target, columns);
    return (cursor, tid) => {
      try {
        return hasher.hash(cursor, tid);
      } catch (error) {
        // The row may have been written after the stream's position, so this need not be a fault.
        if (error instanceof WalsieveError) return UNFIT;
        throw error;
      }
    };
  }

  #textOf(cursor: EntryCursor, { id }: TargetColumn): string | null {
    const text = this.#text;
    const position = idsOf(this.#shape).indexOf(id);
    const column = text.columns.find(({ index }) => index === position)!;
    text.open(cursor, false);
    if (text.presence(column) !== Presence.value) return null;
    const out = new ByteWriter(64);
    text.print(column, out);
    return new TextDecoder().decode(out.written().subarray(0, SHOWN_BYTES));
  }

  /** Reads some rows in one transaction. Returns what `visit` has collected, and the table's blocks. */
  #read<Item>(
    condition: string,
    visit: (cursor: EntryCursor, tid: number, items: Item[]) => void,
  ): Promise<{ items: Item[]; size: number }> {
    const shape = this.#shape;
    return this.#session.run(async (connection) => {
      const items: Item[] = [];
      try {
        const known = { shape, file: this.#relation.file };
        const table = (await lockTables(connection, [known])).get(shape.oid);
        if (!table) throw new NotYet("its new definition");
        await copyRows(
          connection,
          table,
          shape,
          condition,
          (cursor, tid) => void visit(cursor, tid, items),
        );
        return { items, size: table.blocks };
      } finally {
        if (connection.isOpen) await connection.query("ROLLBACK");
      }
    });
  }
}
