// Sends the parts of a batch to their tables. A table that cannot take its part is set aside, if it can be.

import type { WarningHandler } from "../../base/errors.ts";
import type { Database } from "./database.ts";
import { isTableFault } from "./load/aside.ts";
import type { Loading } from "./load/loading.ts";
import { TableAltered, type WantedRows } from "./load/refetch.ts";
import type { PendingInsert, Sender } from "./outbox.ts";
import { Remover } from "./removals.ts";
import type { Target } from "./target.ts";

export class RowSender implements Sender {
  readonly #database: Database;
  readonly #loading: Loading | undefined;
  readonly #onWarning: WarningHandler;
  readonly #remover: Remover;

  constructor(database: Database, loading: Loading | undefined, onWarning: WarningHandler) {
    this.#database = database;
    this.#loading = loading;
    this.#onWarning = onWarning;
    this.#remover = new Remover(database);
  }

  insert({ root, into }: PendingInsert, rows: Uint8Array, isDistinct: boolean): Promise<void> {
    return this.#send(root, () => this.#database.insert(into, rows, { isDistinct }));
  }

  remove(target: Target, into: string, removals: Uint8Array): Promise<void> {
    return this.#send(target.oid, async () => {
      const problem = await this.#remover.remove(target, into, removals);
      if (problem === undefined) return;
      if (this.#loading) return await this.#loading.setAside([target.oid], problem);
      const message = `${problem}. Unless it was removed there, as by a TTL, the table lacks rows`;
      this.#onWarning({ code: "CLICKHOUSE_ROWS_MISSING", message });
    });
  }

  refetch(wanted: WantedRows): Promise<void> {
    const { oid } = wanted.target;
    return this.#send(oid, async () => {
      const { refetcher, aside } = this.#loading!;
      await aside.noteStale(oid, await refetcher!.fetch(wanted));
    });
  }

  async #send(root: number, send: () => Promise<void>): Promise<void> {
    const loading = this.#loading;
    try {
      if (!loading?.isAside(root)) await send();
    } catch (error) {
      if (error instanceof TableAltered) {
        return await loading!.aside.addUntil(root, error.message, error.lsn);
      }
      if (!loading || !isTableFault(error)) throw error;
      await loading.setAside([root], error);
    }
  }
}
