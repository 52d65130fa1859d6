import type { LiveBatch } from "../destinations/consumer/batch.ts";
import type { FollowOptions } from "./follow_options.ts";

/**
 * Gives one database's changes as they commit, and goes on where its state folder left off. What is
 * not acknowledged comes again in the next run. A first run makes a replication slot, which keeps WAL
 * on the source until `walsieve drop` removes it.
 *
 * @example Print each change
 * ```ts
 * import { follow } from "@walsieve/walsieve";
 *
 * async function print(source: string): Promise<void> {
 *   for await (const batch of follow({ source, state: "state" })) {
 *     for (const change of batch) console.log(change.transaction.xid, change.action);
 *     await batch.ack();
 *   }
 * }
 * ```
 */
export async function* follow(options: FollowOptions): AsyncGenerator<LiveBatch, void> {
  // A program that only filters is spared loading the PostgreSQL client.
  const { followBatches } = await import("./follow_run.ts");
  yield* followBatches(options);
}
