// The daemons on a source whose xids and OIDs wrap round.

import assert from "node:assert/strict";
import { connect } from "../../src/pg/connection.ts";
import { freezeAll, setCounters, skipToOid, WRAP, WRAP_XIDS } from "../support/counters.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { rows, spreadFrom, table, ToastSite, TOUCH, watch } from "../toast/support.ts";
import { assertSameSchemas, query, startShadow } from "./shadow_support.ts";
import { range, Site } from "./support.ts";

const test = spreadFrom(3);

test("Values are found across a restart while xids and OIDs wrap round", async (setting) => {
  await using site = await ToastSite.with(setting, table("early") + table() + rows(1, 2));
  const early = await site.sql("SELECT 'early'::regclass::oid");
  await setCounters(site.cluster, { xid: WRAP - 100, oid: WRAP - 30 });
  await site.sql(`${table("high")} ${rows(1, 2, "high")} TRUNCATE seen`);
  const touchAll = `${TOUCH} UPDATE high SET n = n + 1;`;
  await site.catchUp();
  await site.sql(`DROP TABLE early; VACUUM pg_class; CHECKPOINT; ${touchAll}
    BEGIN; SAVEPOINT s; ${rows(3)} ALTER TABLE t ADD c int; PREPARE TRANSACTION 'kept';
    BEGIN; ${rows(3, 3, "high")} PREPARE TRANSACTION 'undone'; ${WRAP_XIDS} CHECKPOINT`);
  await site.catchUp();
  // A new table takes the OID and the file of the dropped one, and values take low ids.
  await site.sql(`COMMIT PREPARED 'kept'; ROLLBACK PREPARED 'undone'; ${skipToOid(early)}
    CREATE TABLE later (body text, n int, id int); ${watch("later")}
    INSERT INTO later VALUES (big(500), 0, 1); ${rows(4, 4, "high")} ${touchAll}`);
  assert.equal(await site.sql("SELECT pg_relation_filenode('later')"), early);
  await site.catchUp();
  await site.sql(`${touchAll} UPDATE later SET n = 1; DELETE FROM t; DELETE FROM high; VACUUM`);
  await site.catchUp();
  const xids = (await site.compare()).map(({ _xid }) => Number(_xid));
  assert(xids[0] > 2 ** 31 && xids.at(-1)! < 100);
  await site.assertFenced();
});

const insert = (id: number) => `INSERT INTO public.t VALUES (${id});`;

testOnOneMajor(
  2,
  "A load's cut and a shadow's copy may lie across the wrap of xids",
  async (major) => {
    await using site = await Site.create(major, { settings: { track_commit_timestamp: "on" } });
    await site.sql(`CREATE TABLE gate (); CREATE TABLE a (); CREATE TABLE b (); ${insert(1)}`);
    await setCounters(site.cluster, { xid: WRAP - 100 });
    await site.catchUp("--initial-load", "-o", "tables=none", "-o", "strict-names=off");
    const [earlier, holder] = await Promise.all(range(1, 2).map(() => connect(site.conninfo)));
    // The load is held up at its locks, once it has waited for earlier transactions.
    await earlier.query("BEGIN; SELECT pg_current_xact_id()");
    await using loading = site.start("--initial-load", "-o", "tables=t,gate");
    await loading.sees("waiting");
    await holder.query("BEGIN; LOCK public.gate");
    await earlier.query("COMMIT").then(() => earlier.close());
    await site.cluster.waitFor("SELECT count(*) > 0 FROM pg_locks WHERE NOT granted");
    const prepare = (id: number, name: string) =>
      `BEGIN; ${insert(id)} ALTER TABLE ${name} ADD n int; PREPARE TRANSACTION '${name}';`;
    await site.sql(
      `${insert(2)} ${prepare(5, "a")} ${insert(3)} ${WRAP_XIDS} ${prepare(6, "b")} ${insert(4)}`,
    );
    await holder.query("ROLLBACK").then(() => holder.close());
    await loading.sees("ready");
    await loading.kill();

    const stream = site.state;
    site.state = `${site.cluster.folder}/shadow-state`;
    await using shadow = startShadow(site);
    await shadow.sees("ready");
    await site.sql(`COMMIT PREPARED 'a'; COMMIT PREPARED 'b'; ${insert(7)}`);
    // The shadow also replays what keeps the logs: their truncation, origins and commit times.
    await freezeAll(site.cluster);
    await site.sql(
      `SELECT pg_replication_origin_create('o'), pg_replication_origin_advance('o', '1/1');
      ALTER SYSTEM SET full_page_writes = off; SELECT pg_reload_conf(); CREATE TABLE last (); CHECKPOINT`,
    );
    const url = await assertSameSchemas(site, shadow);
    const logs =
      `SELECT pg_ls_dir('pg_xact'), pg_xact_commit_timestamp(xmin) AT TIME ZONE 'UTC', remote_lsn
      FROM pg_class, pg_replication_origin_status WHERE relname = 'last'`;
    assert.match(await site.sql(logs), /^0000\|.+\|1\/1$/);
    assert.equal(await query(site.cluster, url, logs), await site.sql(logs));
    await shadow.stop();

    site.state = stream;
    await site.catchUp("-o", "tables=t,gate");
    assert.deepEqual(site.ids(), range(1, 7));
  },
);
