import assert from "node:assert/strict";
import { readControlFile } from "../../src/destinations/shadow/data_state.ts";
import { requireNotBeyond } from "../../src/destinations/shadow/received_wal.ts";
import { parseLsn } from "../../src/wal/lsn.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { testOnOneMajor } from "../support/majors.ts";

testOnOneMajor(
  3,
  "A standby that has replayed a segment switch is not beyond it",
  async (major) => {
    await using source = await Cluster.create(major, { archive: true });
    await using standby = await source.backup();
    const earlier = await source.sql("CREATE TABLE t (id int); SELECT pg_current_wal_insert_lsn()");
    await source.sql("INSERT INTO t VALUES (1)");
    const switched = await source.switchWal();
    const name = await source.sql(`SELECT pg_walfile_name('${switched}')`);
    Deno.copyFileSync(`${source.archive}/${name}`, `${standby.data}/pg_wal/${name}`);
    standby.own(`${standby.data}/pg_wal/${name}`);
    Deno.writeTextFileSync(`${standby.data}/standby.signal`, "");
    await standby.start();
    await standby.waitFor(`SELECT pg_last_wal_replay_lsn() >= '${switched}'`);
    await standby.stop();

    const { cluster, minRecoveryLsn } = readControlFile(standby.data, major)!;
    assert(minRecoveryLsn > parseLsn(switched)!);
    const check = (lsn: string) => requireNotBeyond(standby.folder, cluster, parseLsn(lsn)!, 0n);
    check(switched);
    assert.throws(() => check(earlier), { code: "STATE_INVALID" });
  },
);
