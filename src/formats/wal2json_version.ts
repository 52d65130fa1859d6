// What a version of wal2json's format must supply. wal2json.ts decides which changes are printed.

import type { ByteWriter } from "../base/byte_writer.ts";
import { viewOf } from "../base/bytes.ts";
import type { StoredBatch, Transaction } from "../decode/change_batch.ts";
import type { EntryCursor } from "../decode/entry.ts";
import type { RowText, TableText } from "../decode/row_text.ts";
import { printTimestamptz } from "../values/datetime.ts";
import { QUOTE } from "../values/quoting.ts";
import type { Defer, Snippet } from "./format.ts";
import type { Template } from "./kernel/template.ts";

export interface Wal2jsonVersion {
  /** What the kernel writes for `Template.stamp` in the current transaction. */
  readonly stamp: ByteWriter;
  /** Writes what comes before a batch's changes. */
  beginBatch(batch: StoredBatch, out: ByteWriter): void;
  /** Writes what comes after them. */
  endBatch(batch: StoredBatch, out: ByteWriter): void;
  /** Calls `drain` in the middle of a batch. */
  drain(out: ByteWriter, drain: () => void): void;
  /** The members that name a table. */
  names(text: TableText): Snippet;
  rows(text: RowText, names: Snippet): RowChanges;
  writeTruncate(names: Snippet, cursor: EntryCursor, out: ByteWriter): void;
  /** @param writeContent Writes the content as a JSON string. */
  writeMessage(message: Message, writeContent: () => void, out: ByteWriter): void;
}

/** Spells the inserts, updates and deletes of one table. */
export interface RowChanges {
  write(cursor: EntryCursor, out: ByteWriter, defer: Defer | undefined): void;
  /** Describes to the kernel what {@link write} gives, or describes nothing. */
  describe(template: Template, action: number, hasOld: boolean): void;
}

export interface Message {
  readonly cursor: EntryCursor;
  readonly isTransactional: boolean;
  readonly prefix: Uint8Array;
}

const time = new Uint8Array(8);
const timeView = viewOf(time);

/** Writes when a transaction committed, at its origin if it has one, as a JSON string. */
export function writeCommitTime(transaction: Transaction, out: ByteWriter): void {
  timeView.setBigInt64(0, transaction.originTime ?? transaction.time, true);
  out.byte(QUOTE);
  printTimestamptz(time, timeView, 0, time.length, out);
  out.byte(QUOTE);
}
