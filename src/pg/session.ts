import { within } from "../base/waiting.ts";
import type { Allocate } from "../base/large.ts";
import { parseFields, ServerError } from "./server_error.ts";
import type { Frontend } from "./login.ts";
import type { Message, Wire } from "./wire.ts";

/** A row as the server sent it. The bytes are valid until the next message is read. */
export type RawRow = (Uint8Array | null)[];

/** A row of values in PostgreSQL's own text form. */
export type Row = (string | null)[];

/** A leading U+FEFF is part of a value, not a byte order mark. */
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

/** Decodes a row. The server checks that what it sends in reply to SQL is valid UTF-8. */
export function decodeRow(row: RawRow): Row {
  return row.map((value) => value && decoder.decode(value));
}

/** The messages that say nothing that a caller needs: descriptions and acknowledgements. */
const IGNORED_TYPES = "TC12nIK";
const TERMINATE_MILLISECONDS = 1000;

/** A logged-in session at the level of messages, for the commands in this folder to build on. */
export class Session {
  constructor(readonly wire: Wire, readonly frontend: Frontend) {}

  /** The next message. An error is thrown once the server is ready for another command. */
  async receive(allocate?: Allocate): Promise<Message> {
    const message = await this.wire.receive(allocate);
    if (message.type !== "E") return message;
    const error = new ServerError(parseFields(message.body));
    try {
      while ((await this.wire.receive()).type !== "Z");
    } catch {
      // The wire keeps this second failure for the next command. The first says more.
    }
    throw error;
  }

  /**
   * Reads rows up to a message of one of the `ends` types, by default ReadyForQuery.
   *
   * @param convert Must copy what it keeps.
   */
  async readRows<T>(
    convert: (row: RawRow) => T,
    ends = "Z",
  ): Promise<{ rows: T[]; end: string }> {
    const rows: T[] = [];
    while (true) {
      const { type, body } = await this.receive();
      if (ends.includes(type)) return { rows, end: type };
      if (type === "D") rows.push(convert(this.#splitRow(body)));
      else if (!IGNORED_TYPES.includes(type)) throw this.unexpected("a result", type);
      for (let row; (row = this.wire.takeDataRow());) rows.push(convert(this.#splitRow(row)));
    }
  }

  /** Ends the session because a message came that the protocol does not allow here. */
  unexpected(expected: string, type: string): Error {
    return this.wire.violation(expected, `message ${JSON.stringify(type)}`);
  }

  /** Sends Terminate if that can be done promptly, and fails whatever is still under way. */
  async close(reason: Error): Promise<void> {
    this.frontend.end();
    await within(TERMINATE_MILLISECONDS, this.wire.flushed);
    this.wire.fail(reason);
  }

  #splitRow(body: Uint8Array): RawRow {
    const row: RawRow = [];
    let at = 2;
    while (at + 4 <= body.length) {
      const length = body[at] << 24 | body[at + 1] << 16 | body[at + 2] << 8 | body[at + 3];
      at += 4;
      row.push(length < 0 ? null : body.subarray(at, at + length));
      if (length > 0) at += length;
    }
    if (at === body.length && row.length === (body[0] << 8 | body[1])) return row;
    throw this.wire.violation(`a row that fills its ${body.length} bytes`, `one of ${at}`);
  }
}
