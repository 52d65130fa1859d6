// Refuses a stream whose list of tables has a new name that cannot give rows, before any WAL is taken.

import type { Mirror } from "../catalog/mirror.ts";
import { scout } from "../load/scout.ts";
import { ChoiceCheck } from "../decode/choice_check.ts";
import type { TableChoice } from "../decode/table_choice.ts";
import { connect } from "../pg/connection.ts";
import { identifySystem } from "../pg/replication.ts";
import { SAVED_CHANGES } from "./saved_changes.ts";
import { Halted, type Run } from "./stage.ts";

/** The mirror must be at the run's restart point. */
export async function requireChosenRows(run: Run, choice: TableChoice): Promise<void> {
  const changes = SAVED_CHANGES.in(run.progress);
  // A cursor of the first release does not list the entries, and they are taken as they are.
  const accepted = changes ? changes.accepted ?? choice.named?.entries : [];
  const check = new ChoiceCheck(choice, run.log.warn, accepted);
  // The table may have been made since the restart point.
  check.reportAll(check.wouldRefuse(run.mirror) ? await presentCatalog(run) : run.mirror);
}

async function presentCatalog({ mirror, halted, source, log }: Run): Promise<Mirror> {
  if (!source.server) return mirror;
  const { conninfo, archive } = source.server;
  const onWarning = log.warn;
  const connection = await connect(conninfo, { replication: "physical", onWarning });
  const { lsn } = await identifySystem(connection).finally(() => connection.close());
  if (lsn <= mirror.lsn) return mirror;
  const ahead = await scout(mirror, mirror.lsn, lsn, { conninfo, archive, onWarning }, halted);
  if (!ahead) throw new Halted();
  return ahead.mirror;
}
