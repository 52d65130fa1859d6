import type { Allocate } from "../base/large.ts";
import type { Connection } from "./connection.ts";
import { decodeRow } from "./session.ts";
import { connectionLost } from "./wire.ts";

/**
 * Runs `COPY ... TO STDOUT`, and shows `visit` each row. The bytes are valid until it returns. If it
 * returns a promise, nothing is read until that resolves. If it throws, the connection is closed.
 *
 * @param allocate Gives the memory for a long row.
 */
export async function copyOut(
  connection: Connection,
  statement: string,
  visit: (row: Uint8Array) => Promise<void> | undefined,
  allocate?: Allocate,
): Promise<void> {
  const { session, release } = await connection.borrow();
  const { wire } = session;
  session.frontend.query(statement);
  try {
    await session.readRows(decodeRow, "H");
    for (let message; (message = await session.receive(allocate)).type !== "c";) {
      if (message.type !== "d") throw session.unexpected("a row of COPY", message.type);
      try {
        for (let row: Uint8Array | undefined = message.body; row; row = wire.takeCopyData()) {
          const wait = visit(row);
          if (wait) await wait;
        }
      } catch (error) {
        wire.fail(connectionLost("a COPY was left unfinished"));
        throw error;
      }
    }
    await session.readRows(decodeRow);
  } finally {
    release();
  }
}
