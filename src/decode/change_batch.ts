// Committed changes, as the decoder hands them out.

import type { Column, TableShape } from "../catalog/shape.ts";
import { WalsieveError } from "../base/errors.ts";
import type { Definitions } from "../classify/definitions.ts";
import type { Database } from "../classify/classified_batch.ts";
import { ByteWriter } from "../base/byte_writer.ts";
import { type Transcoder, transcoderFor } from "../values/encoding.ts";
import { viewOf } from "../base/bytes.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { Block, ChangeLog } from "./change_log.ts";
import { Action, EntryCursor, IS_REWRITTEN, TruncateFlag } from "./entry.ts";
import type { TableUse } from "./open_transaction.ts";
import { RowText, TableText, type TextColumn, type TextOptions } from "./row_text.ts";
import { type ReadValue, type RowValues, rowValues, textValue } from "./row_values.ts";
import type { ValueLog } from "./value_log.ts";
import { decodeUtf8 } from "../values/utf8.ts";

/**
 * A committed transaction.
 *
 * @example Turn its time into a date
 * ```ts
 * import type { Transaction } from "@walsieve/walsieve";
 *
 * const dateOf = ({ time }: Transaction) => new Date(Date.UTC(2000, 0) + Number(time / 1000n));
 * ```
 */
export interface Transaction {
  /** Its top-level id. Loaded rows, and a message sent outside any transaction, have 0. */
  readonly xid: number;
  /** Where its commit record starts. Transactions come in this order. */
  readonly commitLsn: Lsn;
  /** Where its commit record ends. */
  readonly endLsn: Lsn;
  /** When it committed, in microseconds since 2000-01-01 UTC. */
  readonly time: bigint;
  /** The id of its replication origin, or 0 if it is local. */
  readonly origin: number;
  /** If it has an origin, when it committed there. */
  readonly originTime?: bigint;
  /** For loaded rows, a number that tells loads at one LSN apart, and is higher for a later one. */
  readonly loadRank?: bigint;
}

/** What the stages after the decoder need to know of a committed transaction. */
export interface CommitDetails {
  /** Its changes to tables' definitions, if the classifier was asked for those. */
  readonly definitions: Definitions | undefined;
  /** Whether it has changed any catalog. */
  readonly changesCatalog: boolean;
  /** The OIDs of the tables that it changed while they were not chosen. */
  readonly skipped: ReadonlySet<number> | undefined;
  /** By OID, the tables whose changes are incomplete, and why. Only with `toleratesFaults`. */
  readonly failed?: ReadonlyMap<number, WalsieveError>;
  /** The OIDs of the tables that it leaves with rows or values that the WAL lacks, if DDL is followed. */
  readonly incomplete?: ReadonlySet<number>;
  /** The LSN of the last commit before it that was outside the range, or 0. */
  readonly lastOmittedLsn: Lsn;
  /** Whether any of its updates has out-of-line values, which it may have left unchanged. */
  readonly hasPointers: boolean;
  /** The out-of-line values that it wrote, if those are kept. They last until after its last batch. */
  readonly values: ValueLog | undefined;
  /** Its inserts and deletes of TOAST chunks, if those are recorded. They last as long. */
  readonly chunkEvents: ChangeLog | undefined;
}

/** What every change to a table has. */
export interface TableChange {
  /** The database that the table is in. */
  readonly database: Database;
  /** The LSN of its record. */
  readonly lsn: Lsn;
  /** The table's schema. */
  readonly schema: string;
  /** The table's name. For a partition, that of the partition. */
  readonly table: string;
  /** Its columns, types and keys as of the change. */
  readonly shape: TableShape;
}

/**
 * One change. `old` has the columns of the replica identity, where the WAL has them: for a delete, and
 * for an update that changes the key or has REPLICA IDENTITY FULL. A `rewrite` has replaced all rows,
 * perhaps with other values, and the new rows follow as inserts. A `truncate` with `isByDdl` says that
 * the rows have left this name in another way, as when the table was dropped or renamed.
 *
 * @example Name a change
 * ```ts
 * import type { Change } from "@walsieve/walsieve";
 *
 * const describe = (change: Change) =>
 *   change.action === "message" ? change.prefix : `${change.action} on ${change.table}`;
 * ```
 */
export type Change<Value = string> =
  | TableChange & {
    readonly action: "insert";
    readonly row: RowValues<Value>;
    readonly isRewritten: boolean;
  }
  | TableChange & {
    readonly action: "update";
    readonly row: RowValues<Value>;
    readonly old?: RowValues<Value>;
  }
  | TableChange & { readonly action: "delete"; readonly old?: RowValues<Value> }
  | TableChange & { readonly action: "truncate"; readonly isByDdl: boolean }
  | TableChange & { readonly action: "rewrite" }
  | {
    readonly action: "message";
    readonly database: Database;
    readonly lsn: Lsn;
    readonly prefix: string;
    readonly content: Uint8Array;
  };

/**
 * Some or all of one transaction's changes. Their values are turned into text as they are iterated.
 *
 * @example Count the changes of each transaction
 * ```ts
 * import { type ChangeBatch, ChangeStream, openCatalog } from "@walsieve/walsieve";
 *
 * const catalog = await openCatalog("fixtures/demo/shop.snapshot");
 * const file = await Deno.open("fixtures/demo/shop.wal.gz");
 * const wal = file.readable.pipeThrough(new DecompressionStream("gzip"));
 * const batches: AsyncIterable<ChangeBatch> = wal.pipeThrough(new ChangeStream({ catalog }));
 * let count = 0;
 * for await (const batch of batches) {
 *   count = (batch.isFirst ? 0 : count) + [...batch].length;
 *   if (batch.isLast) console.log(batch.transaction.xid, count);
 * }
 * ```
 */
export interface ChangeBatch extends Iterable<Change> {
  /** `rows` for a transaction, `message` for a message sent outside any, and `loaded` for a load. */
  readonly kind: "rows" | "message" | "loaded";
  /** The database that they were made in. */
  readonly database: Database;
  /** The transaction that they belong to. */
  readonly transaction: Transaction;
  /** Whether the transaction starts with this batch. */
  readonly isFirst: boolean;
  /** Whether it ends with this batch. */
  readonly isLast: boolean;
}

/** Caches what turns stored bytes into text: the printers of each shape, and transcoders. */
export class Texts {
  readonly #tables = new WeakMap<TableShape, TableText>();
  readonly #columns = new WeakMap<readonly Column[], readonly TextColumn[]>();
  /** By encoding. */
  readonly #transcoders = new Map<number, Transcoder | undefined>();

  constructor(readonly major: number, readonly options: TextOptions) {}

  /** Converts text of a logical message from the database's encoding. */
  messageText(bytes: Uint8Array, encoding: number): Uint8Array {
    if (this.options.rawEncoding) return bytes;
    if (!this.#transcoders.has(encoding)) this.#transcoders.set(encoding, transcoderFor(encoding));
    const transcode = this.#transcoders.get(encoding);
    if (!transcode) return bytes;
    const out = new ByteWriter(bytes.length);
    transcode(bytes, 0, bytes.length, out);
    return out.written();
  }

  /** The content of a message may be a `bytea`, so what is not text stays as it is. */
  messageContent(bytes: Uint8Array, encoding: number): Uint8Array {
    try {
      return this.messageText(bytes, encoding);
    } catch (error) {
      if (error instanceof WalsieveError && error.code === "VALUE_ENCODING") return bytes;
      throw error;
    }
  }

  names(shape: TableShape): TableText {
    return this.#tables.get(shape) ?? this.#keep(new TableText(shape, this.major, this.options));
  }

  rows(shape: TableShape): RowText {
    const text = this.#tables.get(shape);
    return text instanceof RowText ? text : this.#keep(this.newRows(shape));
  }

  /** Like {@link rows}, but not cached, for a caller that may need the printers only once. */
  newRows(shape: TableShape): RowText {
    return new RowText(shape, this.major, this.options, this.#columns);
  }

  #keep<Text extends TableText>(text: Text): Text {
    this.#tables.set(text.shape, text);
    return text;
  }
}

/** A table whose definition a commit may have changed. */
export interface Redefinition {
  /** Undefined if the table is new, or was unlogged. */
  readonly before: TableShape | undefined;
  /** Undefined if the table is dropped, or has become unlogged. */
  readonly after: TableShape | undefined;
}

/** What all the batches of one transaction, message or load have in common. A batch can serve as one. */
export interface BatchHead {
  readonly kind: ChangeBatch["kind"];
  readonly database: Database;
  readonly transaction: Transaction;
  /** Only for `rows`. */
  readonly commit?: CommitDetails;
  /** In a first batch, for a format that prints schema changes: the chosen tables, in the order of their OIDs. */
  readonly redefined?: readonly Redefinition[];
  /** The tables of the whole transaction, which entries name by their index. */
  readonly tables: readonly TableUse[];
  readonly texts: Texts;
}

/** A buffer whose first `length` bytes are entries. */
export type Entries = Pick<Block, "bytes" | "view" | "length">;

/** A batch of changes in the stored form of entry.ts. */
export class StoredBatch implements ChangeBatch, BatchHead {
  readonly kind: ChangeBatch["kind"];
  readonly database: Database;
  readonly transaction: Transaction;
  readonly commit: CommitDetails | undefined;
  readonly redefined: readonly Redefinition[] | undefined;
  readonly tables: readonly TableUse[];
  readonly texts: Texts;

  constructor(
    head: BatchHead,
    readonly isFirst: boolean,
    readonly isLast: boolean,
    readonly block: Entries,
  ) {
    this.kind = head.kind;
    this.database = head.database;
    this.transaction = head.transaction;
    this.commit = head.commit;
    this.redefined = head.redefined;
    this.tables = head.tables;
    this.texts = head.texts;
  }

  /** The same batch with other entries. */
  with(block: Entries): StoredBatch {
    return new StoredBatch(this, this.isFirst, this.isLast, block);
  }

  /** A batch whose changes outlast the decoder's next step. */
  copy(): StoredBatch {
    const bytes = this.block.bytes.slice(0, this.block.length);
    return this.with({ bytes, view: viewOf(bytes), length: bytes.length });
  }

  entries(cursor: EntryCursor): EntryCursor {
    return cursor.open(this.block.bytes, this.block.view, this.block.length);
  }

  [Symbol.iterator](): Generator<Change> {
    return this.changes(textValue);
  }

  /** The changes, with each value as `readValue` gives it. */
  *changes<Value>(readValue: ReadValue<Value>): Generator<Change<Value>> {
    const cursor = this.entries(new EntryCursor());
    while (cursor.next()) yield this.#change(cursor, readValue);
  }

  #change<Value>(cursor: EntryCursor, readValue: ReadValue<Value>): Change<Value> {
    const { action, lsn, bytes } = cursor;
    const { database } = this;
    if (action === Action.message) {
      const prefix = new TextDecoder().decode(
        this.texts.messageText(bytes.subarray(cursor.newStart, cursor.oldStart), cursor.flags),
      );
      return {
        action: "message",
        database,
        lsn,
        prefix,
        content: bytes.slice(cursor.oldStart, cursor.oldEnd),
      };
    }
    const { shape } = this.tables[cursor.table];
    const { schema, name } = this.texts.names(shape);
    const common = {
      database,
      lsn,
      schema: decodeUtf8(schema, lsn),
      table: decodeUtf8(name, lsn),
      shape,
    };
    if (action === Action.truncate) {
      return {
        action: "truncate",
        ...common,
        isByDdl: (cursor.flags & TruncateFlag.isByDdl) !== 0,
      };
    }
    if (action === Action.rewrite) return { action: "rewrite", ...common };
    const text = this.texts.rows(shape);
    const old = cursor.hasOld ? rowValues(text, cursor, true, readValue) : undefined;
    if (action === Action.delete) return { action: "delete", ...common, old };
    const row = rowValues(text, cursor, false, readValue);
    if (action === Action.update) return { action: "update", ...common, row, old };
    return { action: "insert", ...common, row, isRewritten: (cursor.flags & IS_REWRITTEN) !== 0 };
  }
}

export function storedBatchOf(batch: ChangeBatch): StoredBatch {
  if (batch instanceof StoredBatch) return batch;
  throw new TypeError("Expected a batch from a ChangeStream");
}
