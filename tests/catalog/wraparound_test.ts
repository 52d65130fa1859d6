// Snapshots and routing where xids, multixacts and OIDs wrap round.

import assert from "node:assert/strict";
import { openCatalog } from "../../mod.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { run } from "../../tools/process.ts";
import { setCounters, skipToOid, WRAP, WRAP_XIDS } from "../support/counters.ts";
import { holdsText, joined } from "../support/fixtures.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { sieve } from "../support/sieve.ts";
import { assertCatalogsServe, ORACLE } from "./probes.ts";
import { archivedFrom, snapshot } from "./support.ts";

testOnOneMajor(
  1,
  "A snapshot finds each row's outcome while xids and multixacts wrap round",
  async (major) => {
    await using cluster = await Cluster.create(major, { archive: true });
    const endings = {
      committed: "COMMIT",
      aborted: "ROLLBACK",
      commits: "PREPARE TRANSACTION 'commits'",
      aborts: "PREPARE TRANSACTION 'aborts'",
    };
    const tables = Object.keys(endings).flatMap((name) => [`${name}_1`, `${name}_2`]);
    await cluster.sql(`${ORACLE} CREATE ROLE streamer LOGIN REPLICATION;
    ${tables.map((name) => `CREATE TABLE ${name} ();`).join("")}`);
    // Each multixact has a locker and then an updater. The first updater lands at offset 0.
    await setCounters(cluster, { xid: WRAP - 10, multixact: { id: WRAP - 2, offset: WRAP - 1 } });
    const update = (round: number) =>
      Object.entries(endings).map(([name, ending]) =>
        `BEGIN; ALTER TABLE ${name}_${round} REPLICA IDENTITY FULL; ${
          ending.replace(/'$/, `${round}'`)
        };`
      ).join("");
    await cluster.sql(
      `BEGIN; SELECT FROM pg_class WHERE oid > 16383 FOR KEY SHARE; PREPARE TRANSACTION 'locker';
    ${update(1)} ${WRAP_XIDS} ${update(2)}`,
    );
    await cluster.stop();
    const stopped = `${cluster.folder}/stopped`;
    await run("cp", ["-R", cluster.data, stopped]);
    await cluster.start();
    const counters =
      "SELECT next_xid ~ '^1:', next_multixact_id, next_multi_offset FROM pg_control_checkpoint()";
    assert.match(await cluster.sql(counters), /^t\|\d\d?\|\d\d$/);
    const paths = [stopped];
    for (const role of ["postgres", "streamer"]) {
      paths.push((await snapshot(cluster, `${cluster.conninfo()} user=${role}`)).path);
    }
    // After the checkpoint, images bring the rows back with their multixacts.
    await cluster.sql(
      `COMMIT PREPARED 'commits1'; ROLLBACK PREPARED 'aborts1'; CHECKPOINT; CREATE TABLE next ();
    COMMIT PREPARED 'commits2'; ROLLBACK PREPARED 'aborts2'; CHECKPOINT; CREATE TABLE last ()`,
    );
    await assertCatalogsServe(cluster, paths);
  },
);

/** A table that takes this file number, with a row that spells a word of eight letters. */
function tableAt(number: string, name: string, word: string, more = "") {
  const hex = new TextEncoder().encode(word).reverse().toHex();
  return `${skipToOid(number)} CREATE TABLE ${name} (n int8) ${more};
    INSERT INTO ${name} VALUES (x'${hex}'::int8);
    SELECT pg_relation_filenode('${name}') = ${number};`;
}

testOnOneMajor(
  0,
  "After OIDs wrap round, a file number may mean something else in each place",
  async (major) => {
    const settings = { allow_in_place_tablespaces: "on" };
    await using cluster = await Cluster.create(major, { archive: true, settings });
    await cluster.sql(`CREATE DATABASE mapped; CREATE DATABASE plain; CREATE DATABASE model;
      CREATE TABLESPACE extra LOCATION ''; ${ORACLE}`);
    const rewrite = (name: string, database?: string) =>
      cluster.sql(`VACUUM FULL ${name}; SELECT pg_relation_filenode('${name}')`, database);
    const namespace = await rewrite("pg_namespace");
    const label = await rewrite("pg_description");
    const authid = await rewrite("pg_authid");
    const type = await rewrite("pg_type", "mapped");
    const index = await rewrite("pg_index", "plain");
    await cluster.sql("VACUUM pg_class");
    await setCounters(cluster, { oid: WRAP - 30 });
    const { path, lsn } = await snapshot(cluster);
    const script = [
      "CREATE TYPE high AS ENUM ('a'); CREATE TABLE high_oid (e high PRIMARY KEY DEFAULT 'a');",
      "CREATE TEMP TABLE first (); VACUUM FULL pg_class;",
      tableAt(namespace, "elsewhere", "secret-1", "TABLESPACE extra"),
      tableAt(label, "pg_temp.brief", "secret-2"),
      "COMMENT ON TYPE high IS 'for the shadow';",
      "\\c model",
      tableAt(authid, "as_shared", "secret-3"),
      tableAt(type, "as_mapped", "secret-4"),
      tableAt(index, "as_plain", "in-doubt"),
      "\\c postgres",
      "CREATE DATABASE copied TEMPLATE model;",
      "\\c copied",
      "INSERT INTO as_plain SELECT n FROM as_shared",
    ];
    assert.equal(await cluster.sql(script.join("\n")), "t\nt\nt\nt\nt");
    await assertCatalogsServe(cluster, [path, (await snapshot(cluster)).path]);
    const catalog = await openCatalog(path);
    const wal = joined(archivedFrom(cluster, lsn));
    const { output, warnings } = await sieve(wal, [], { catalog });
    assert(holdsText(wal, "secret-") && !holdsText(output, "secret-"));
    assert(holdsText(output, "for the shadow"));
    // Either of two databases could be the template, and the file is a catalog in one of them.
    assert.deepEqual(warnings, ["ROUTE_GUESSED"]);
  },
);
