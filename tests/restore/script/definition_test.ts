// The judge is pg_dump: a database must be the same after a DROP and the script as it was before.

import assert from "node:assert/strict";
import { parseLsn } from "../../../src/wal/lsn.ts";
import { Cluster } from "../../../tools/postgres/cluster.ts";
import { RUNS_ALL } from "../../../tools/rotation.ts";
import { testOnTwoMajors, variantFor } from "../../support/majors.ts";
import { Scene } from "./scene.ts";

const SHOP = Deno.readTextFileSync(new URL("shop.sql", import.meta.url));
const NEXT_VALUES = `INSERT INTO app.customer (name, email) VALUES ('new', gen_random_uuid());
  INSERT INTO app.orders (day, kind) VALUES ('2016-01-01', 'sad');
  SELECT count(*) = count(DISTINCT id) AND count(*) = count(DISTINCT ticket) FROM app.customer;
  SELECT count(*) = count(DISTINCT id) FROM app.orders`;

testOnTwoMajors(0, "the script brings tables back as pg_dump knew them", async (major, test) => {
  await using cluster = await Cluster.create(major, {
    archive: true,
    settings: { wal_level: "replica", allow_in_place_tablespaces: "on" },
  });
  await cluster.sql(`CREATE ROLE alice; CREATE ROLE bob; CREATE ROLE "odd ""role"" =/,";
    CREATE TABLESPACE fast LOCATION ''; CREATE DATABASE shop`);
  await cluster.sql(SHOP, "shop");
  await using backup = await cluster.backup();
  const shop = new Scene(cluster, backup.data, "shop");
  const roundTrip = async (mistake: string, tables: string[], scene = shop) => {
    const before = await scene.state();
    const { bytes, summary } = await scene.script(await scene.mistake(mistake), tables);
    assert.doesNotMatch(summary, /does not restore/);
    await scene.run(bytes);
    assert.deepEqual(await scene.state(), before);
    return bytes;
  };

  await test.step("after DROP SCHEMA, with all that they need", async () => {
    // Some of a definition is only in the WAL, and one catalog has moved to a new file.
    await shop.sql(`ALTER TABLE app.booking ADD added int DEFAULT 7 CHECK (added > 0);
      VACUUM FULL pg_constraint; INSERT INTO app.animal (legs) VALUES (2)`);
    await roundTrip("DROP SCHEMA app, ext CASCADE", ["app.*"]);
    assert.equal(await shop.sql(NEXT_VALUES), "t\nt");
  });

  await test.step("after DROP TABLE CASCADE, whatever the default privileges are now", async () => {
    await shop.sql(`ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC;
      ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO bob`);
    const script = await roundTrip("DROP TABLE app.customer CASCADE", ["app.customer"]);
    assert.equal(await shop.sql(NEXT_VALUES), "t\nt");
    const again = await shop.psql(script);
    assert.equal(again.code, 3);
    assert.match(
      again.stderr,
      /Nothing was changed, since app.customer exists\n.*--data-only.*--into/,
    );
  });

  await test.step("a partition and a child go back under their live parents", async () => {
    const tables = [
      "app.orders_old",
      "app.orders_rest",
      "app.orders_new",
      "app.words_a",
      "app.dog",
      "app.stray",
    ];
    // ATTACH would give the partitions this index, which they lacked.
    await shop.sql("DROP INDEX app.unfinished");
    await roundTrip(`DROP TABLE ${tables} CASCADE`, tables);
  });

  const strategies = ["WAL_LOG", "FILE_COPY"];
  for (const strategy of RUNS_ALL ? strategies : [variantFor(major, strategies)]) {
    await test.step(`after DROP DATABASE of a copy by ${strategy}`, async () => {
      await cluster.sql(`CREATE DATABASE copy TEMPLATE shop STRATEGY ${strategy}`);
      const copy = new Scene(cluster, backup.data, "copy");
      await copy.sql(`ALTER DEFAULT PRIVILEGES REVOKE ALL ON TABLES FROM PUBLIC;
        ALTER DEFAULT PRIVILEGES REVOKE ALL ON SEQUENCES FROM bob`);
      const before = await copy.state();
      const lsn = await cluster.sql("SELECT pg_current_wal_insert_lsn() - 1");
      await cluster.sql("DROP DATABASE copy; CREATE DATABASE copy");
      await cluster.switchWal();
      const { bytes } = await copy.script({ kind: "lsn", lsn: parseLsn(lsn)! }, ["*.*"]);
      await copy.run(bytes);
      assert.deepEqual(await copy.state(), before);
      assert.equal(await copy.sql(NEXT_VALUES), "t\nt");
      await cluster.sql("DROP DATABASE copy");
    });
  }
});
