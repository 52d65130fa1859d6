// The script's options, and what it does when the database, or the script itself, is not as it should be.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { Cluster } from "../../../tools/postgres/cluster.ts";
import { walsieve } from "../../support/cli.ts";
import { testOnOneMajor } from "../../support/majors.ts";
import { Scene } from "./scene.ts";

const TABLES = `
CREATE TABLE audit (what text);
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
  AS $$ BEGIN INSERT INTO public.audit VALUES (TG_NAME); RETURN NULL; END $$;
CREATE TABLE team (
  id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, captain int,
  twice int GENERATED ALWAYS AS (id * 2) STORED
);
CREATE TABLE player (id serial PRIMARY KEY, team int REFERENCES team) PARTITION BY RANGE (id);
CREATE TABLE player_1 PARTITION OF player FOR VALUES FROM (0) TO (3);
CREATE TABLE player_2 PARTITION OF player DEFAULT;
CREATE TABLE log (line text);
INSERT INTO team (captain) VALUES (1), (4);
INSERT INTO player (team) VALUES (1), (1), (2), (2);
INSERT INTO log VALUES ('a'), ('a'), (E'\\\\! echo b');
ALTER TABLE team ADD FOREIGN KEY (captain) REFERENCES player DEFERRABLE INITIALLY DEFERRED;
CREATE TRIGGER noted AFTER INSERT ON player FOR EACH ROW EXECUTE FUNCTION note();
CREATE TRIGGER noted AFTER INSERT ON team EXECUTE FUNCTION note();
ALTER TABLE player_2 ENABLE ALWAYS TRIGGER noted;
CREATE RULE ignored AS ON INSERT TO log DO INSTEAD NOTHING;

CREATE ROLE reader;
CREATE ROLE leaver;
CREATE TABLE country (code text PRIMARY KEY);
INSERT INTO country VALUES ('de'), ('fr');
CREATE FUNCTION is_fine(int) RETURNS bool IMMUTABLE BEGIN ATOMIC SELECT $1 > 0; END;
CREATE TABLE secret (
  id serial CHECK (is_fine(id)), country text REFERENCES country
);
ALTER SEQUENCE secret_id_seq SET UNLOGGED;
INSERT INTO secret (country) VALUES ('de'), ('fr');
ALTER TABLE secret OWNER TO leaver, ENABLE ROW LEVEL SECURITY;
GRANT SELECT ON secret TO reader;
CREATE POLICY everyone ON secret USING (true);
CREATE POLICY few ON secret AS RESTRICTIVE USING (country IN (SELECT 'de' UNION SELECT 'at'));
CREATE VIEW peek AS TABLE secret;
CREATE MATERIALIZED VIEW peeked AS TABLE peek;
CREATE MATERIALIZED VIEW totals AS SELECT count(*) AS n FROM country;
CREATE UNIQUE INDEX ON totals (n);`;

const ROWS = "TABLE team ORDER BY id; TABLE player ORDER BY id; TABLE log";

testOnOneMajor(1, "the script's options and faults", async (major, test) => {
  await using cluster = await Cluster.create(major, { archive: true });
  await cluster.sql(TABLES);
  await cluster.sql("CREATE DATABASE old ENCODING LATIN1 TEMPLATE template0");
  await using backup = await cluster.backup();
  const scene = new Scene(cluster, backup.data, "postgres");
  const tables = ["team", "player", "log"];
  const rows = await scene.sql(ROWS);
  const definitions = await scene.dump("-s");
  const truncate = await scene.mistake(`TRUNCATE ${tables} RESTART IDENTITY`);
  const dataOnly = (await scene.script(truncate, tables, { dataOnly: true })).bytes;
  const refuses = async (script: Uint8Array, message: RegExp) => {
    const before = await scene.sql(ROWS);
    const { code, stderr } = await scene.psql(script);
    assert.equal(code, 3);
    assert.match(stderr, message);
    assert.equal(await scene.sql(ROWS), before);
  };

  await test.step("--into makes private copies, and touches nothing else", async () => {
    await scene.sql("ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO reader");
    const others = await scene.dump("-N", "*copy");
    const { code, bytes, stderr } = await walsieve([
      ...["restore", cluster.archive, "--backup", backup.data, "--dbname", "postgres"],
      ...["--before-xid", `${truncate.xid}`, "--into", 'The "copy'],
      ...[...tables, "secret"].flatMap((table) => ["--table", table]),
    ]);
    assert.equal(code, 0, stderr);
    await scene.run(bytes);
    assert.equal(await scene.sql(`SET search_path = "The ""copy"; ${ROWS}`), rows);
    assert.deepEqual(await scene.dump("-N", "*copy"), others);
    assert.equal(await scene.sql("SELECT last_value, is_called FROM player_id_seq"), "1|f");
    const copies = (await scene.dump("-s", "-n", "*copy")).join("\n");
    assert.doesNotMatch(copies, /GRANT|nextval|TRIGGER|REFERENCES/);
    assert.match(copies, /secret ENABLE ROW LEVEL SECURITY/);
    await refuses(bytes, /exists\n.*another schema for --into/);
    await scene.sql(`DROP SCHEMA "The ""copy" CASCADE;
      ALTER DEFAULT PRIVILEGES REVOKE SELECT ON TABLES FROM reader`);
  });

  await test.step("options that contradict each other are refused", async () => {
    const base = ["restore", "--backup", backup.data, "--table", "team", "--latest", "--data-only"];
    const results = await Promise.all(
      [["--into", "copy"], ["--format", "csv"]].map((more) => walsieve([...base, ...more])),
    );
    assert.deepEqual(results.map(({ code, stdout }) => [code, stdout]), [[2, ""], [2, ""]]);
    assert.match(results[0].stderr, /--into creates tables/);
    assert.match(results[1].stderr, /--data-only is for the script/);
    await assert.rejects(scene.script(truncate, tables, { into: "x".repeat(64) }), /No schema can/);
  });

  await test.step("--data-only changes nothing if a table has changed", async () => {
    await scene.sql("ALTER TABLE log ALTER line TYPE char(1)");
    await refuses(dataOnly, /no longer has the column line text\n.*--into/);
    await scene.sql("ALTER TABLE log ALTER line TYPE text");
    const alone = await scene.script(truncate, ["player"], { dataOnly: true });
    await refuses(alone.bytes, /violates foreign key.*\n.*\n.*--table/);
    await assert.rejects(scene.script(truncate, ["totals"], { dataOnly: true }), /materialized/);
  });

  await test.step("a script that is cut short commits nothing, even with psql -1", async () => {
    const create = (await scene.script(truncate, tables, { into: "cut" })).bytes;
    for (const script of [dataOnly, create]) {
      const text = Buffer.from(script);
      const places = ["1\t1", "\\.\n", "CALL pg_temp.restore_finish"].map((m) =>
        text.lastIndexOf(m)
      );
      for (const part of places.map((at) => text.subarray(0, at + 1))) {
        assert.equal((await scene.psql(part, "-1")).code, 3);
      }
      // An older psql commits after any error of its own, so the server must refuse too.
      const whole = text.subarray(0, places[2]);
      const { stderr } = await scene.psql(Buffer.concat([whole, Buffer.from("\\endif\n")]), "-1");
      assert.match(stderr, /The script was cut short/);
      assert.equal((await scene.psql(whole)).code, 3);
    }
    const traces = "SELECT to_regnamespace('cut'), last_value FROM player_id_seq";
    assert.equal(await scene.sql(`${ROWS}; ${traces}`), "|1");
  });

  await test.step("--data-only goes through a cycle of foreign keys, with triggers off", async () => {
    await scene.sql("SELECT setval('team_id_seq', 5000)");
    await scene.run(dataOnly);
    assert.equal(await scene.sql(`${ROWS}; TABLE audit`), rows);
    assert.deepEqual(await scene.dump("-s"), definitions);
    const next = "SELECT nextval('team_id_seq'), nextval('player_id_seq')";
    assert.equal(await scene.sql(next), "5001|5");
    await refuses(dataOnly, /Nothing was changed.*already\n.*allow_equal_rows/);
    const allowed = Buffer.from(dataOnly).toString().replace("rows => false", "rows => true");
    await refuses(Buffer.from(allowed), /duplicate key.*\n.*\n.*--into/);
  });

  await test.step("what cannot come back is named, and the rows come", async () => {
    const target = await scene.mistake(`DROP TABLE secret CASCADE; DROP MATERIALIZED VIEW totals;
      DROP FUNCTION is_fine; DROP ROLE leaver; DELETE FROM country WHERE code = 'fr'`);
    const { bytes, summary } = await scene.script(target, ["secret", "totals"]);
    const heading = Buffer.from(bytes).toString().split("\\if")[0];
    for (
      const omission of [
        /Policy few of public.secret. It has a subquery/,
        /All other policies of public.secret/,
        /Function public.is_fine\(integer\), which is used if it still exists/,
        /value of sequence public.secret_id_seq. It is unlogged/,
        /View public.peek, if it was dropped/,
        /Materialized view public.peeked, if it was dropped with public.secret/,
        /query of materialized view public.totals/,
      ]
    ) for (const text of [summary, heading]) assert.match(text, omission);
    const { code, stderr } = await scene.psql(bytes);
    assert.equal(code, 0, stderr);
    assert.match(stderr, /role "leaver" does not exist/);
    assert.match(stderr, /is_fine\(integer\) does not exist/);
    assert.match(stderr, /\(country\)=\(fr\).*VALIDATE CONSTRAINT secret_country_fkey/);
    assert.match(stderr, /The rows are back/);
    const seen =
      "TABLE secret; TABLE totals; SELECT nextval('secret_id_seq'); SET ROLE reader; TABLE secret";
    assert.equal(await scene.sql(seen), "1|de\n2|fr\n2\n3");
    await assert.rejects(scene.sql("INSERT INTO secret (country) VALUES ('xx')"), /foreign key/);
  });

  await test.step("the commands that undo and transactions suggest take the mistake back", async () => {
    await scene.sql(`CREATE TABLE visit (day int) PARTITION BY LIST (day);
      CREATE TABLE visit_1 PARTITION OF visit FOR VALUES IN (1);
      CREATE TABLE visit_2 PARTITION OF visit DEFAULT;
      INSERT INTO visit VALUES (1), (2)`);
    const before = await scene.state();
    await scene.sql("CREATE MATERIALIZED VIEW visits AS TABLE visit_1");
    const { xid } = await scene.mistake("DROP TABLE visit CASCADE; TRUNCATE log");
    const reading = [cluster.archive, "--catalog", backup.data, "--dbname", "postgres"];
    const [listed, undone] = await Promise.all([
      walsieve(["transactions", ...reading]),
      walsieve(["undo", ...reading, "--xid", `${xid}`]),
    ]);
    const commandsIn = (text: string) => text.match(/walsieve restore [^,\n]*/g)!.sort();
    const commands = commandsIn(listed.stderr);
    assert.deepEqual(commandsIn(undone.stderr), commands);
    for (const command of commands) {
      const words = command.replace(/ > \w+\.sql$/, "").split(" ").slice(1);
      await scene.run((await walsieve(words)).bytes);
    }
    assert.deepEqual(await scene.state(), before);
  });

  await test.step("a script says so if it runs in another database", async () => {
    const target = await scene.mistake("CREATE TABLE stray (id int)").then(() =>
      scene.mistake("DROP TABLE stray")
    );
    const { bytes, summary } = await scene.script(target, ["stray"]);
    assert.match(summary, /run it: psql -X -d postgres -f FILE$/);
    assert.doesNotMatch((await scene.psql(bytes)).stderr, /This is database/);
    assert.match(
      (await scene.psql(bytes, "-d", "template1")).stderr,
      /This is database template1,/,
    );
  });

  await test.step("names and money stay as they are in another encoding and locale", async () => {
    const old = new Scene(cluster, backup.data, "old");
    await old.sql(`SET client_encoding = UTF8; CREATE TYPE "größe" AS ENUM ('ä');
      CREATE TABLE "bär" ("ö" "größe" DEFAULT 'ä' CHECK ("ö" <> ALL ('{}')), cost money DEFAULT 1.5);
      CREATE VIEW "süß" AS TABLE "bär"; INSERT INTO "bär" DEFAULT VALUES`);
    const before = await old.dump("-T", "s*");
    const target = await old.mistake(`SET client_encoding = UTF8;
      DROP TABLE "bär" CASCADE; DROP TYPE "größe"`);
    const { bytes, summary } = await old.script(target, ['"bär"'], { moneyDigits: 3 });
    assert.match(summary, /View public."süß"/);
    await old.run(bytes);
    assert.deepEqual(await old.dump(), before);
    await assert.rejects(old.script(target, ['"bär"'], { into: "kopie_ä" }), /not UTF-8/);
  });
});
