// Loads tables into a reader of events from a backup, as they are at the stream's position.

import { ByteWriter } from "../base/byte_writer.ts";
import { clock } from "../base/clock.ts";
import { writeTruncate } from "../decode/entry.ts";
import { TableReader } from "../restore/table_reader.ts";
import { type BackupOptions, BackupTables } from "./backup_tables.ts";
import type { Load } from "./destination.ts";
import { type LoadOutlet, LoadWriter } from "./load_writer.ts";
import { Halted } from "./stage.ts";

/** @param truncatesFirst Whether each table starts with a truncate, which voids any earlier rows. */
export async function loadFromBackup(
  options: BackupOptions,
  load: Load,
  outlet: LoadOutlet,
  truncatesFirst: boolean,
): Promise<void> {
  const { run, progress } = outlet;
  const { tables: shapes, lsn } = load;
  await using backup = new BackupTables(run, options, shapes.map(({ oid }) => oid));
  for (const { oid } of shapes) progress.estimated_rows += (await backup.table(oid)).estimatedRows;
  const writer = new LoadWriter(outlet, load, shapes);
  const reader = new TableReader();
  await writer.start();
  for (const [index, shape] of shapes.entries()) {
    const table = await backup.table(shape.oid);
    if (truncatesFirst) {
      const truncate = new ByteWriter();
      writeTruncate(truncate, index, 0, lsn);
      await writer.write(truncate);
    }
    for (const entries of reader.rows(table, shape, { index, lsn })) {
      progress.rows += reader.tids.length;
      if (entries.length > 0) await writer.write(entries);
      // The backup is read synchronously, and the source must get its replies meanwhile.
      await clock.yield();
      run.noteProgress();
      if (run.halted.aborted) throw new Halted();
    }
    table.close();
    progress.tables_done++;
  }
  await writer.end();
}
