// Has the shadow print the values of types that we have no codec for.
//
// Formats cannot wait, so a batch is printed twice: once into nothing, to learn what values it has,
// and then in earnest, with their text at hand.

import { Buffer } from "node:buffer";
import type { BaseType, TableShape } from "../../../catalog/shape.ts";
import { StoredBatch, Texts } from "../../../decode/change_batch.ts";
import { Action, EntryCursor } from "../../../decode/entry.ts";
import { Presence, type RowText } from "../../../decode/row_text.ts";
import { assert, WalsieveError } from "../../../base/errors.ts";
import { type Connection, ServerError } from "../../../pg/connection.ts";
import { SqlState } from "../../../pg/server_error.ts";
import { ByteWriter } from "../../../base/byte_writer.ts";
import { printerFor } from "../../../values/printer.ts";
import type { Lsn } from "../../../wal/lsn.ts";
import type { ToastCounts } from "../../../toast/counts.ts";
import type { Datum, Dialect } from "./dialect.ts";
import { isUnknownType } from "../module/module_dialect.ts";
import type { Pool } from "./pool.ts";

const NOTHING = new Uint8Array();

export class Renderer {
  /** By shape, the positions of the columns whose types have no codec. */
  readonly #columns = new WeakMap<TableShape, number[]>();
  readonly #cursor = new EntryCursor();
  #wanted: Map<string, Datum> | undefined;
  #texts = new Map<string, Uint8Array>();

  constructor(
    private readonly major: number,
    private readonly pool: Pool,
    private readonly dialect: Dialect,
    private readonly counts: ToastCounts,
  ) {}

  /** What printers call for a value's text. During `prepare`, it only notes the value. */
  readonly render = ({ oid }: BaseType, bytes: Uint8Array): Uint8Array => {
    const key = keyOf(oid, bytes);
    this.#wanted?.set(key, { typeOid: oid, bytes: bytes.slice() });
    const text = this.#wanted ? NOTHING : this.#texts.get(key);
    assert(text, "a value was printed that had not been rendered");
    return text;
  };

  isNeededBy({ tables }: StoredBatch): boolean {
    return tables.some(({ shape, hasRows }) => hasRows && this.#columnsOf(shape).length > 0);
  }

  /** Makes the batch printable, until the next call. */
  async prepare(batch: StoredBatch, pastLsn: Lsn): Promise<void> {
    const wanted = this.#collect(batch);
    if (wanted.size === 0) return;
    const render = (connection: Connection): Promise<Uint8Array[]> =>
      this.dialect.render!(connection, [...wanted.values()]);
    const texts = await this.pool.run(pastLsn, render).catch((error) => {
      throw error instanceof ServerError ? notRendered(error, batch) : error;
    });
    this.#texts = new Map(Array.from(wanted.keys(), (key, index) => [key, texts[index]]));
    this.counts.rendered_values += texts.length;
  }

  /** A copy of the batch that was last prepared, which stays printable, and the size of its texts. */
  keep(batch: StoredBatch): { copy: StoredBatch; textBytes: number } {
    const copy = batch.copy();
    if (!this.isNeededBy(batch)) return { copy, textBytes: 0 };
    const rendered = this.#texts;
    const render = ({ oid }: BaseType, bytes: Uint8Array): Uint8Array =>
      rendered.get(keyOf(oid, bytes))!;
    const options = { ...batch.texts.options, render };
    const head = { ...copy, texts: new Texts(this.major, options) };
    let textBytes = 0;
    for (const [key, text] of rendered) textBytes += key.length + text.length;
    return { copy: new StoredBatch(head, copy.isFirst, copy.isLast, copy.block), textBytes };
  }

  #collect(batch: StoredBatch): Map<string, Datum> {
    const wanted = this.#wanted = new Map<string, Datum>();
    const out = new ByteWriter(256);
    const visit = (text: RowText, isOld: boolean): void => {
      text.open(this.#cursor, isOld);
      for (const column of text.columns) {
        const isRendered = this.#columnsOf(text.shape).includes(column.index);
        if (isRendered && text.presence(column) === Presence.value) text.print(column, out);
        out.length = 0;
      }
    };
    for (const cursor = batch.entries(this.#cursor); cursor.next();) {
      if (cursor.action > Action.delete) continue;
      const { shape } = batch.tables[cursor.table];
      if (this.#columnsOf(shape).length === 0) continue;
      if (cursor.hasOld) visit(batch.texts.rows(shape), true);
      if (cursor.action !== Action.delete) visit(batch.texts.rows(shape), false);
    }
    this.#wanted = undefined;
    return wanted;
  }

  #columnsOf(shape: TableShape): number[] {
    let found = this.#columns.get(shape);
    if (found) return found;
    found = shape.columns.flatMap(({ type, isExcluded }, index) => {
      try {
        if (type && !isExcluded) printerFor(type, { major: this.major, encoding: shape.encoding });
        return [];
      } catch (error) {
        if (error instanceof WalsieveError) return error.code === "VALUE_NO_CODEC" ? [index] : [];
        throw error;
      }
    });
    this.#columns.set(shape, found);
    return found;
  }
}

function keyOf(typeOid: number, stored: Uint8Array): string {
  return `${typeOid}:${
    Buffer.from(stored.buffer, stored.byteOffset, stored.length).toString("latin1")
  }`;
}

function notRendered(cause: ServerError, { transaction }: StoredBatch): WalsieveError {
  const [problem, remedy] = isUnknownType(cause)
    ? [
      "it drops the value's type, or creates that and also drops or rewrites a table",
      "Pass --unknown-as-hex until this commit is printed, or leave its table out",
    ]
    : cause.sqlState === SqlState.insufficientPrivilege
    ? [
      "that takes a superuser, and the cluster's first one could not log in as of this commit",
      "Pass --unknown-as-hex or leave its table out, until that role has LOGIN",
    ]
    : [
      cause.message,
      "Install the type's extension on this host, leave its table out, or pass --unknown-as-hex",
    ];
  return new WalsieveError(
    "VALUE_NO_CODEC",
    `The shadow cannot print a value of transaction ${transaction.xid}: ${problem}`,
    remedy,
    { lsn: transaction.commitLsn },
    { cause },
  );
}
