// One database's part of a batch that was classified for several.

import { RecordReader } from "../wal/record.ts";
import { type ClassifiedBatch, RecordClass, Route } from "./classified_batch.ts";
import type { FollowedDatabase } from "./followed_database.ts";

/**
 * The same records, of which only this database's are routed to the decoder or count as catalog writes.
 *
 * @param truncatedIn The database of each record in `batch.truncated`.
 */
export function databasePart(
  batch: ClassifiedBatch,
  { oid, findings }: FollowedDatabase,
  truncatedIn: ReadonlyMap<number, number>,
): ClassifiedBatch {
  const classes = batch.classes.slice();
  const routes = batch.routes.slice();
  const shapes = batch.shapes.slice(0, routes.length);
  const record = new RecordReader().load(batch);
  const databaseOf = (index: number): number | undefined =>
    shapes[index]?.database ?? truncatedIn.get(index) ??
      (record.read(index).blockCount > 0 ? record.blocks[0].database : undefined);
  for (let index = 0; index < routes.length; index++) {
    const isCatalog = classes[index] === RecordClass.catalog;
    if (!(routes[index] & Route.decoder || isCatalog) || databaseOf(index) === oid) continue;
    routes[index] &= ~Route.decoder;
    shapes[index] = undefined;
    // A catalog write opens a transaction, and below `logical` its commit may name no database.
    if (isCatalog) classes[index] = RecordClass.user;
  }
  const { boundaries, database, definitions, databaseChanges } = findings;
  return { ...batch, classes, routes, shapes, boundaries, database, definitions, databaseChanges };
}
