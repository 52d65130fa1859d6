// Reads a source table by ranges of blocks, and hashes its rows as the sink would encode them.

import { clock } from "../../../base/clock.ts";
import { WalsieveError } from "../../../base/errors.ts";
import { ByteWriter } from "../../../base/byte_writer.ts";
import type { TableShape } from "../../../catalog/shape.ts";
import type { Texts } from "../../../decode/change_batch.ts";
import { EntryCursor } from "../../../decode/entry.ts";
import { Presence, type RowText } from "../../../decode/row_text.ts";
import { formatTid, tidOf } from "../../../decode/tids.ts";
import { asText, selectFrom, TextRows } from "../../../load/text_rows.ts";
import { copyOut } from "../../../pg/copy_out.ts";
import { quoteLiteral } from "../../../pg/quote.ts";
import { idsOf, type Target, type TargetColumn } from "../target.ts";
import type { DigestLog } from "./digest_log.ts";
import { Hasher, keyColumnsOf } from "./digests.ts";
import type { SourceSession } from "./source_session.ts";

/** A table or partition as the server describes it. */
export interface Relation {
  /** Quoted and qualified. */
  readonly name: string;
  /** The server's. */
  readonly encoding: string;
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
const [TAB, NEWLINE, COMMA, ZERO] = [0x09, 0x0a, 0x2c, 0x30];

const DESCRIBE = `
  SELECT c.oid, format('%I.%I', nspname, relname), getdatabaseencoding(), relispopulated, relpages,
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
  return new Map(rows.map(([oid, name, encoding, isPopulated, blocks, fingerprint]) => [
    Number(oid),
    {
      name: name!,
      encoding: encoding!,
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
  readonly #cursor = new EntryCursor();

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
    // A block that is added later has only rows that have changed since the comparison's position.
    const [[size]] = await this.#session.query(
      `SELECT pg_relation_size(${oid}) / current_setting('block_size')::int`,
    );
    const blocks = Number(size);
    const keys = this.#hasher(keyColumnsOf(this.#target));
    const rows = this.#hasher(this.#target.columns);
    for (let from = 0, span = FIRST_RANGE_BLOCKS; from < blocks;) {
      const startedAt = clock.now();
      const to = Math.min(from + span, blocks);
      const fields = await this.#read(
        `ctid >= '(${from},0)' AND ctid < '(${to},0)'`,
        (tid, fields: number[]) => fields.push(keys(tid), rows(tid), oid, tid),
      );
      log.append(fields);
      from = to;
      const ratio = Math.min(4, RANGE_MILLISECONDS / (clock.now() - startedAt));
      span = Math.min(MAX_RANGE_BLOCKS, Math.ceil(span * ratio));
      onProgress(from / blocks);
    }
  }

  /** By TID, those of these rows that are still there. */
  async details(tids: readonly number[]): Promise<Map<number, RowDetails>> {
    const { columns } = this.#target;
    const digest = this.#hasher(columns);
    const hashers = columns.map((column) => this.#hasher([column]));
    const key = keyColumnsOf(this.#target);
    const list = tids.map((tid) => `"${formatTid(tid)}"`);
    const found = await this.#read(
      `ctid = ANY ('{${list}}')`,
      (tid, rows: [number, RowDetails][]) =>
        rows.push([tid, {
          digest: digest(tid),
          hashes: hashers.map((hash) => hash(tid)),
          key: key.map((column) => this.#textOf(column)),
        }]),
    );
    return new Map(found);
  }

  /** Makes a function that hashes these columns of the current row. */
  #hasher(columns: readonly TargetColumn[]): (tid: number) => number {
    const hasher = new Hasher(this.#text, this.#target, columns);
    return (tid) => {
      try {
        return hasher.hash(this.#cursor, tid);
      } catch (error) {
        // The row may have been written after the stream's position, so this need not be a fault.
        if (error instanceof WalsieveError) return UNFIT;
        throw error;
      }
    };
  }

  #textOf({ id }: TargetColumn): string | null {
    const text = this.#text;
    const position = idsOf(this.#shape).indexOf(id);
    const column = text.columns.find(({ index }) => index === position)!;
    text.open(this.#cursor, false);
    if (text.presence(column) !== Presence.value) return null;
    const out = new ByteWriter(64);
    text.print(column, out);
    return new TextDecoder().decode(out.written().subarray(0, SHOWN_BYTES));
  }

  /** Makes each row in turn the current one, and returns what `visit` has collected. */
  #read<Item>(condition: string, visit: (tid: number, items: Item[]) => void): Promise<Item[]> {
    const { name, encoding } = this.#relation;
    const query = selectFrom(name, this.#shape).replace(
      /^SELECT (?=(c\d)?)/,
      (head, column) => `${head}ctid${column ? ", " : ""}`,
    );
    const statement = `COPY (${query} WHERE ${condition}) TO STDOUT (ENCODING ${
      quoteLiteral(encoding)
    })`;
    return this.#session.run(async (connection) => {
      const items: Item[] = [];
      lines.begin(this.#shape, 0);
      await copyOut(connection, statement, (line): undefined => {
        const { tid, rest } = splitTid(line);
        lines.out.length = 0;
        lines.add(rest);
        this.#cursor.open(lines.out.bytes, lines.out.view, lines.out.length).next();
        visit(tid, items);
      });
      return items;
    });
  }
}

/** One statement runs at a time, so all tables share it. */
const lines = new TextRows(0n);

/** Takes a line whose first field is a TID, such as `(12,3)`. */
function splitTid(line: Uint8Array): { tid: number; rest: Uint8Array } {
  const parts = [0, 0];
  let at = 1;
  for (let part = 0; line[at + 1] !== TAB && line[at + 1] !== NEWLINE; at++) {
    if (line[at] === COMMA) part++;
    else parts[part] = parts[part] * 10 + line[at] - ZERO;
  }
  const rest = line.subarray(line[at + 1] === TAB ? at + 2 : at + 1);
  return { tid: tidOf(parts[0], parts[1]), rest };
}
