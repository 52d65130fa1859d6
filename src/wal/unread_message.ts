// Spares the memory of a huge logical message that nobody will read, such as one of another database.
//
// The record keeps its size and its place in the batch, but most of its content is never written to the
// buffer, whose pages therefore stay zero and take no memory. Its checksum is still verified. A CRC is
// linear, so adding the remainder of the skipped bytes to the word after them gives the same checksum.

import { viewOf } from "../base/bytes.ts";
import { advanceCrc } from "./crc32c.ts";
import { PAGE_BYTES } from "./page.ts";
import { RecordHeader } from "./record_header.ts";
import { peekLogicalMessage } from "./records/message.ts";

/** Whether the content of a message is needed. The prefix is in the database's encoding. */
export type WantsMessage = (database: number, prefix: Uint8Array) => boolean;

/** The readers of one source. A message is wanted if any of them wants it. */
export class MessageReaders {
  readonly #readers: WantsMessage[] = [];

  readonly wants: WantsMessage = (database, prefix) =>
    this.#readers.some((wants) => wants(database, prefix));

  add(reader: WantsMessage): void {
    this.#readers.push(reader);
  }
}

/** The end of the record is kept, since the walker searches that much for later records after a fault. */
const KEPT_BYTES = 2 * PAGE_BYTES;

/** The part of one record that is being skipped. The record starts its buffer. */
export class UnreadMessage {
  readonly #end: number;
  #remainder = 0;

  private constructor(end: number) {
    this.#end = end;
  }

  /** @param head The bytes of a record that have come so far. All that follow may be skipped. */
  static of(head: Uint8Array, wants: WantsMessage): UnreadMessage | undefined {
    const message = peekLogicalMessage(head);
    if (!message || wants(message.dbId, message.prefix)) return undefined;
    const end = viewOf(head).getUint32(RecordHeader.totalBytes, true) - KEPT_BYTES;
    return end > head.length ? new UnreadMessage(end) : undefined;
  }

  /** Takes the bytes that belong at `at`. Returns false once the later ones need only be copied. */
  write(bytes: Uint8Array, record: Uint8Array, at: number): boolean {
    const end = this.#end;
    const skipped = Math.max(0, Math.min(bytes.length, end - at));
    this.#remainder = advanceCrc(this.#remainder, viewOf(bytes), 0, skipped);
    record.set(bytes.subarray(skipped), at + skipped);
    if (at + bytes.length < end + 4) return true;
    const view = viewOf(record);
    view.setInt32(end, view.getInt32(end, true) ^ this.#remainder, true);
    return false;
  }
}
