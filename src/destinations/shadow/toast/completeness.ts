// Whether the shadow has the files of every TOAST table, and a valid index on each.

import { WalsieveError } from "../../../base/errors.ts";
import { pause } from "../../../base/waiting.ts";
import { inspect } from "../ownership.ts";
import { REBUILD_SHADOW } from "../remedies.ts";
import type { Connection } from "../../../pg/connection.ts";

const FILES = `
  SELECT c.oid::regclass, pg_relation_filepath(c.oid), pg_relation_filepath(i.indexrelid)
  FROM pg_class c LEFT JOIN pg_index i ON i.indrelid = c.oid AND i.indisvalid
  WHERE c.relkind = 't' AND c.relpersistence = 'p'`;

/** Replay may take a file away between the query and the look at it, but not the same one each time. */
const ROUNDS = 3;

export async function requireComplete(connection: Connection, dataFolder: string): Promise<void> {
  let faulty: string[] | undefined;
  for (let round = 0; round < ROUNDS && faulty?.length !== 0; round++) {
    if (faulty) await pause(200);
    const lacks = (path: string | null, bytes: number): boolean =>
      path === null || (inspect(`${dataFolder}/${path}`)?.size ?? -1) < bytes;
    const before = faulty && new Set(faulty);
    faulty = (await connection.query(FILES))
      .filter(([, heap, index]) => lacks(heap, 0) || lacks(index, 1))
      .map(([name, heap]) => `${name} (${heap})`)
      .filter((name) => before?.has(name) ?? true);
  }
  if (faulty!.length === 0) return;
  throw new WalsieveError(
    "TOAST_UNREADABLE",
    `The shadow lacks the file or the index of ${faulty![0]}` +
      (faulty!.length > 1 ? `, and of ${faulty!.length - 1} more TOAST tables` : ""),
    `Check that table on the source. Then ${REBUILD_SHADOW}`,
    { file: dataFolder },
  );
}
