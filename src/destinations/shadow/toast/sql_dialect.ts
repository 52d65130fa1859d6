// Reads values with plain SQL, which sees a value for as long as its deleter's commit is withheld.

import { WalsieveError } from "../../../base/errors.ts";
import type { Connection } from "../../../pg/connection.ts";
import { quoteIdentifier } from "../../../pg/quote.ts";
import { Assembly } from "../../../toast/assembly.ts";
import { type Dialect, unreadable } from "./dialect.ts";
import type { Wanted } from "../../../toast/value_reader.ts";

export class SqlDialect implements Dialect {
  /** Names by OID, in the followed database. A rewrite swaps them, so they last until files change. */
  readonly #names = new Map<number, string>();

  async probe(connection: Connection): Promise<void> {
    const [[mayRead]] = await connection.query("SELECT pg_has_role('pg_read_all_data', 'USAGE')");
    if (mayRead !== "t") throw mayNotRead(connection.user);
    // The planner would rather sort what a bitmap scan gives.
    await connection.query(
      "SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_indexscan = on; SET jit = off",
    );
  }

  async fetch(
    connection: Connection,
    relationId: number,
    values: readonly Wanted[],
  ): Promise<void> {
    const name = this.#names.get(relationId) ?? await this.#lookUp(connection, relationId);
    const assembly = new Assembly(values, (problem) => unreadable(relationId, problem));
    await connection.queryEach(
      `SELECT chunk_id, chunk_seq, chunk_data FROM ${name}
       WHERE chunk_id = ANY ($1) AND tableoid = $2 ORDER BY 1, 2`,
      [`{${values.map(({ valueId }) => valueId)}}`, relationId],
      ([id, sequence, data]) => {
        if (!id || !sequence || !data) throw unreadable(relationId, "a chunk has a NULL");
        assembly.add(int32In(id) >>> 0, int32In(sequence), data);
      },
    );
    assembly.requireWhole();
  }

  forget(): void {
    this.#names.clear();
  }

  async #lookUp(connection: Connection, relationId: number): Promise<string> {
    const [[name] = []] = await connection.query(
      "SELECT oid::regclass FROM pg_class WHERE oid = $1 AND relkind = 't'",
      [relationId],
    );
    if (!name) throw unreadable(relationId, "the shadow has no such TOAST table");
    this.#names.set(relationId, name);
    return name;
  }
}

function int32In(column: Uint8Array): number {
  return column[0] << 24 | column[1] << 16 | column[2] << 8 | column[3];
}

export function mayNotRead(user: string): WalsieveError {
  return new WalsieveError(
    "SHADOW_SETUP",
    `The cluster's first superuser cannot log in, and role ${user} may not read TOAST tables`,
    `On the source, run GRANT pg_read_all_data TO ${quoteIdentifier(user)};`,
  );
}
