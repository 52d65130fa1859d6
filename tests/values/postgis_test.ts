// PostGIS's types, judged by Debian's PostGIS.

import assert from "node:assert/strict";
import { debianWith } from "../../tools/postgres/install.ts";
import { Replica } from "../clickhouse/replica.ts";
import { walsieve } from "../support/cli.ts";
import { Random } from "../support/random.ts";
import {
  anyCoordinate,
  DIMENSIONS,
  KINDS,
  randomGeometry,
  SIMPLE_KINDS,
} from "./random_geometries.ts";
import { randomTable } from "./random_values.ts";
import { assertPrintsLikeServer, assertSurvivesDamage, storedValues } from "./stored_values.ts";

const random = new Random(31);

const RANDOM_TABLES = [
  randomTable("geometry", 1500, () => randomGeometry(random, random.pick(KINDS))),
  randomTable("geography", 400, () => randomGeometry(random, random.pick(SIMPLE_KINDS), true)),
].join("\n");

/** The first value is compressed in line, the second lies out of line, and the third is both. */
const LONG_VALUES = `
  CREATE TABLE long (v geometry); ALTER TABLE long ALTER v SET STORAGE EXTENDED;
  INSERT INTO long SELECT ST_MakeLine(ST_MakePoint(g % period, sqrt(g % period)))
  FROM (VALUES (500, 2), (5000, 5000), (50000, 40)) AS v (count, period), generate_series(1, count) g
  GROUP BY count;`;

const CONTAINERS = `
  CREATE TYPE place AS (name text, at geometry); CREATE DOMAIN area AS geometry;
  CREATE TABLE containers AS
  SELECT ARRAY[v, NULL, v] AS list, ARRAY[[v], [v]] AS grid, ROW('a', v)::place AS place, v::area AS area,
    ARRAY[(SELECT v FROM random_geography LIMIT 1), NULL] AS geographies
  FROM random_geometry LIMIT 60;`;

/** Today's PostGIS reads these forms, but writes them seldom or never. So their bytes are edited. */
const OTHER_FORMS = `
  CREATE FUNCTION stored(geometry) RETURNS bytea LANGUAGE internal STRICT AS 'byteasend';
  CREATE FUNCTION unstored(bytea) RETURNS geometry LANGUAGE internal STRICT AS 'byteasend';
  CREATE TABLE forms AS
  SELECT unstored(set_byte(bytes, 3, get_byte(bytes, 3) & 15)) AS version_1,
    unstored(set_byte(bytes, 3, get_byte(bytes, 3) & 15 | 48)) AS read_only_solid,
    unstored(overlay(set_byte(bytes, 3, get_byte(bytes, 3) | 16) PLACING '\\x0100000000000000' FROM 5 FOR 0))
      AS extended_flags,
    postgis_addbbox(v) AS with_box, postgis_dropbbox(v) AS without_box
  FROM random_geometry, stored(v) AS bytes LIMIT 300;
  CREATE TABLE odd (v geometry);
  INSERT INTO odd VALUES ('POINT(NaN NaN)'), ('POINT(NaN -0)'), (ST_MakePoint('Infinity', 1)),
    (unstored('\\x0000004003000000010000000000000000000000')),
    (unstored('\\x1fffff400100000000000000')),
    ((repeat('GEOMETRYCOLLECTION(', 100) || 'POINT(1 2)' || repeat(')', 100))::geometry);`;

function boxes() {
  const corner = () => `ST_MakePoint(${[0, 1, 2].map(() => `'${anyCoordinate(random)}'`)})`;
  const rows = Array.from({ length: 500 }, () => `(ST_3DMakeBox(${corner()}, ${corner()}))`);
  return `CREATE TABLE boxes (solid box3d, flat box2d GENERATED ALWAYS AS (box2d(solid)) STORED);
    INSERT INTO boxes VALUES ${rows}, ('BOX3D(-1e-8 -0 0.5e-7,1e15 999999999999999.9 0.9999999999999999)'),
      (ST_3DMakeBox(ST_MakePoint('-Infinity', 0, 'NaN'), ST_MakePoint('Infinity', 9.999999999999998e20, 1)));`;
}

const TYPE_NAMES = [
  ...KINDS.map((kind) => `geometry(${kind}${random.pick(DIMENSIONS)}, ${random.below(3) * 2163})`),
  ...["geometry", "geometry(Geometry)", "geometry(GeometryZ)", "geometry(Geometry, 998999)"],
  ...["geography", "geography(Point)", "geography(PolygonM, 4269)[]"],
];

Deno.test("PostGIS's types (PostgreSQL 15)", async (t) => {
  await using replica = await Replica.create(15, { bin: await debianWith("postgis") });
  const { cluster } = replica;
  // Its own table, spatial_ref_sys, is of no interest here.
  const extension = `CREATE SCHEMA gis; CREATE EXTENSION postgis SCHEMA gis;
    SET search_path = public, gis;`;

  await t.step("stored values print as its output functions do", async () => {
    const values = await storedValues(
      cluster,
      [extension, RANDOM_TABLES, LONG_VALUES, CONTAINERS, OTHER_FORMS, boxes()].join("\n"),
    );
    assertPrintsLikeServer(values);
    assertSurvivesDamage(values, 100);
  });

  await t.step("streamed rows have the text of SELECT, and the names of format_type", async () => {
    const stream = async () => {
      const { code, stdout, stderr } = await walsieve([
        ...["stream", "--source", cluster.conninfo(), "--state", `${cluster.folder}/lines`],
        ...["--slot", "lines", "--format", "wal2json", "--endpos", "now"],
      ]);
      assert.equal(code, 0, stderr);
      return stdout.split("\n").filter(Boolean).map((line) => JSON.parse(line));
    };
    await replica.sql("CREATE EXTENSION postgis");
    await stream();
    await replica.sql(`${RANDOM_TABLES} ${LONG_VALUES} ${CONTAINERS}
      CREATE TABLE named (${TYPE_NAMES.map((type, index) => `c${index} ${type}`)});
      INSERT INTO named DEFAULT VALUES`);
    const inserts = (await stream()).filter(({ action }) => action === "I");
    const fieldsOf = (table: string, field: string) =>
      inserts.filter((change) => change.table === table).map(({ columns }) =>
        columns.map((column: Record<string, string>) => column[field]).join("|")
      );
    for (const table of ["random_geometry", "random_geography", "long", "containers"]) {
      const selected = (await replica.sql(`TABLE ${table}`)).split("\n");
      assert.deepEqual(fieldsOf(table, "value").sort(), selected.sort(), table);
    }
    assert.deepEqual(fieldsOf("named", "type"), [
      await replica.sql(`SELECT string_agg(format_type(atttypid, atttypmod), '|' ORDER BY attnum)
        FROM pg_attribute WHERE attrelid = 'named'::regclass AND attnum > 0`),
    ]);
  });

  await t.step("a table reaches ClickHouse by a load and by the stream", async () => {
    await replica.sql(`CREATE TABLE zone (id int PRIMARY KEY, n int, shape geometry(Geometry, 4326),
        centre geography(Point), parts geometry[]);
      INSERT INTO zone VALUES (1, 0, 'SRID=4326;POLYGON((0 0,1 0,1 1,0 0))', 'POINT(1 2)', '{POINT(1 2):NULL}');
      INSERT INTO zone SELECT 1 + row_number() OVER (), 0, ST_SetSRID(v, 4326) FROM long`);
    replica.options = ["--initial-load", "-o", "tables=zone"];
    await replica.catchUp();
    await replica.assertEqual(["zone"]);
    await replica.sql(`INSERT INTO zone SELECT id + 10, n, shape, centre, parts FROM zone;
      UPDATE zone SET n = 1`);
    await replica.catchUp();
    await replica.assertEqual(["zone"]);
  });
});
