// Two streams from one source must not share a ClickHouse database: each would remake the tables to
// fit its own options, and bring back the columns that the other excludes. The journal names the slot
// of the stream that writes to it, and that stream counts as alive for as long as its slot exists.

import { withConnection } from "../../pg/connection.ts";
import { readReplicationSlot } from "../../pg/replication.ts";
import { SqlState, sqlStateOf } from "../../pg/server_error.ts";

/** Whether the source has a physical slot of this name. It needs no right to run SQL. */
export function hasSlot(conninfo: string, slot: string): Promise<boolean> {
  return withConnection(conninfo, { replication: "physical" }, async (connection) => {
    try {
      return await readReplicationSlot(connection, slot) !== undefined;
    } catch (error) {
      // The command refuses a logical slot, which is no stream's.
      if (sqlStateOf(error) === SqlState.featureNotSupported) return false;
      throw error;
    }
  });
}
