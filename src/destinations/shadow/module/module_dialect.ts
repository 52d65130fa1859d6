// Reads values through the module in walsieve.c, which sees chunks whether or not they are deleted.

import { WalsieveError } from "../../../base/errors.ts";
import type { Connection } from "../../../pg/connection.ts";
import { sqlStateOf } from "../../../pg/server_error.ts";
import { viewOf } from "../../../base/bytes.ts";
import { type Datum, type Dialect, unreadable } from "../toast/dialect.ts";
import type { Wanted } from "../../../toast/value_reader.ts";
import {
  buildCommand,
  FETCH,
  type Identity,
  mismatchOf,
  PROBE,
  RENDER,
  UNKNOWN_TYPE,
} from "./protocol.ts";

/** Each item of a list opens with an OID and a size. */
const ITEM_BYTES = 8;

/** Whether `render` failed because the shadow has not replayed the creation of a type. */
export function isUnknownType(error: unknown): boolean {
  return sqlStateOf(error) === UNKNOWN_TYPE;
}

export class ModuleDialect implements Dialect {
  async probe(connection: Connection): Promise<void> {
    let found: Identity | undefined;
    await connection.queryEach(PROBE, [], ([protocol, major]) => {
      found = { protocol: numberIn(protocol!), major: numberIn(major!) };
    });
    const problem = found
      ? mismatchOf(found, connection.major)
      : "expected it in shared_preload_libraries, found that it is not loaded";
    if (problem) throw unusable(connection, problem);
  }

  async fetch(
    connection: Connection,
    relationId: number,
    values: readonly Wanted[],
  ): Promise<void> {
    const list = new Uint8Array(values.length * ITEM_BYTES);
    const view = viewOf(list);
    values.forEach(({ valueId, target }, index) => {
      view.setUint32(index * ITEM_BYTES, valueId);
      view.setUint32(index * ITEM_BYTES + 4, target.length);
    });
    let count = 0;
    await connection.queryEach(FETCH, [relationId, list], ([id, bytes]) => {
      const wanted = values.at(count++);
      if (!wanted) return;
      const { valueId, target } = wanted;
      if (numberIn(id!) !== valueId || bytes!.length !== target.length) {
        throw unreadable(
          relationId,
          `expected value ${valueId} of ${target.length} bytes, ` +
            `found value ${numberIn(id!)} of ${bytes!.length}`,
        );
      }
      target.set(bytes!);
    });
    if (count !== values.length) {
      throw unreadable(relationId, `expected ${values.length} values, found ${count}`);
    }
  }

  async render(connection: Connection, values: readonly Datum[]): Promise<Uint8Array[]> {
    const list = new Uint8Array(values.reduce((sum, v) => sum + ITEM_BYTES + v.bytes.length, 0));
    const view = viewOf(list);
    let at = 0;
    for (const { typeOid, bytes } of values) {
      view.setUint32(at, typeOid);
      view.setUint32(at + 4, bytes.length);
      list.set(bytes, at + ITEM_BYTES);
      at += ITEM_BYTES + bytes.length;
    }
    const texts: Uint8Array[] = [];
    await connection.queryEach(RENDER, [list], ([text]) => texts.push(new Uint8Array(text!)));
    if (texts.length === values.length) return texts;
    throw unusable(
      connection,
      `expected the text of ${values.length} values, found ${texts.length}`,
    );
  }
}

function numberIn(column: Uint8Array): number {
  return viewOf(column).getUint32(0);
}

function unusable({ major }: Connection, problem: string): WalsieveError {
  return new WalsieveError(
    "TOAST_MODULE",
    `Cannot use the shadow's module: ${problem}`,
    `Run \`${buildCommand(major)}\` and start again`,
  );
}
