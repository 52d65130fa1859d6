// Parquet's part in `walsieve drop`. After a kill, the state folder has the only copy of the rows that
// wait for their files, so they are published before it is removed.

import { type Log, WalsieveError } from "../../base/errors.ts";
import type { Progress } from "../../run/cursor.ts";
import { readOptionsFile } from "../../run/options_file.ts";
import { databasesOf } from "../../run/saved_databases.ts";
import type { StateFolder } from "../../run/state_folder.ts";
import { Lake } from "./lake.ts";
import { Marker } from "./marker.ts";
import { streamOwner } from "./owner.ts";
import { publishOnce } from "./publisher.ts";
import { databaseOfSpool, SAVED_PARQUET, Spools } from "./spools.ts";

/** Trying again would not help, and the remedy for these faults is `walsieve drop` itself. */
const LASTING_FAULTS = ["PARQUET_FOLDER", "STATE_INVALID"];

export async function drop(state: StateFolder, log: Log): Promise<void> {
  for (const { name, progress } of databasesOf(state.cursor?.progress)) {
    try {
      await publishWaiting(state, progress, log);
    } catch (error) {
      if (!(error instanceof WalsieveError)) throw error;
      const { code, message, remedy, position } = error;
      if (!LASTING_FAULTS.includes(code)) {
        const advice =
          `${remedy}. Then run \`walsieve drop\` again, to publish the rows that wait ` +
          `for their Parquet files. To give those rows up, remove ${state.path} yourself`;
        throw new WalsieveError(code, message, advice, position, { cause: error });
      }
      log.warn({
        code: "ROWS_MISSING",
        message: `${message}. So the last changes of database ${name} are not published`,
      });
    }
  }
}

async function publishWaiting(state: StateFolder, progress: Progress, log: Log): Promise<void> {
  const saved = SAVED_PARQUET.in(progress);
  if (!saved || saved.spools.length === 0) return;
  const database = databaseOfSpool(saved.spools[0].name)!;
  const spools = new Spools({ state: state.path, database });
  try {
    const files = spools.reopen(saved.spools);
    if (files.length === 0) return;
    const lake = new Lake(rootOf(state), progress.database);
    const owner = streamOwner(state.cursor!.systemId, database, saved.id);
    const marker = new Marker(lake, { ...saved, owner });
    await marker.check();
    await publishOnce({ lake, marker, log }, files, saved.changeCount);
    log.info("parquet", `Published the rows that were waiting to ${lake.location}`);
  } finally {
    spools.close();
  }
}

function rootOf(state: StateFolder): string {
  const [root] = readOptionsFile(state.path)?.["--parquet"] ?? [];
  if (root !== undefined) return root;
  throw new WalsieveError(
    "STATE_INVALID",
    "The state does not remember its --parquet",
    "Run `walsieve stream` with that option first",
  );
}
