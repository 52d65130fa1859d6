import assert from "node:assert/strict";
import { gunzipSync } from "node:zlib";
import { parseTime } from "../../cli/times.ts";
import { fromRoot } from "../../tools/root.ts";
import { walsieve } from "../support/cli.ts";
import { Source } from "../support/decoding.ts";
import { newestMajor } from "../support/majors.ts";

const DEMO = [
  fromRoot("fixtures/demo/shop.wal.gz"),
  "--catalog",
  fromRoot("fixtures/demo/shop.snapshot"),
];

Deno.test("changes reads a base backup and its archive with no server, and selects by commit", async () => {
  await using source = await Source.create(newestMajor);
  const { cluster } = source;
  await source.sql("CREATE DATABASE shop");
  await using backup = await cluster.backup();
  await using packed = await cluster.backup(["-Ft", "-z", "-X", "none"]);
  source.database = "shop";
  await source.sql("CREATE TABLE t (id int)");
  const session = await source.session();
  await session.query("BEGIN; INSERT INTO t VALUES (3)");
  const mark = async () =>
    (await source.sql(
      "SET TimeZone = 'Asia/Kathmandu'; SELECT pg_current_wal_insert_lsn(), clock_timestamp()",
    )).split("|");
  await source.sql("INSERT INTO t VALUES (1)");
  const [firstLsn, firstTime] = await mark();
  await source.sql("INSERT INTO t VALUES (2)");
  await session.query("COMMIT");
  const [lastLsn, lastTime] = await mark();
  await source.sql(
    "INSERT INTO t VALUES (4); CREATE DATABASE later TEMPLATE template1;\n\\c later\nCREATE TABLE t AS SELECT 5 AS id",
  );
  await cluster.switchWal();
  await cluster.stop();

  const changes = (...args: string[]) =>
    walsieve(["changes", cluster.archive, "--catalog", backup.data, ...args]);
  const ids = async (...args: string[]) => {
    const { code, stdout, stderr } = await changes(
      ...args.includes("--dbname") ? args : ["--dbname", "shop", ...args],
    );
    assert.equal(code, 0, stderr);
    return stdout.trim().split("\n").map((line) => line.split("\t").at(-1)).join();
  };
  const all = await changes("--dbname", "shop", "-o", "include-lsn");
  assert.match(all.stderr, /Printed 4 transactions \(\d+ B\), committed from /);
  const commits = all.stdout.split("\n").map((line) => line.split("\t")[5]);
  assert.equal(await ids("--startpos", firstLsn, "--endpos", lastLsn), "2,3");
  assert.equal(await ids("--startpos", commits[2], "--endpos", commits[2]), "3");
  assert.equal(await ids("--start-time", firstTime, "--end-time", lastTime), "2,3");
  assert.equal(await ids("--startpos", "0/0", "--endpos", "0/0"), "1,2,3,4");
  assert.equal(await ids("--dbname", "later"), "5");
  const base = `${packed.data}/base.tar.gz`;
  assert.equal(await ids("--catalog", base), "1,2,3,4");
  const whole = gunzipSync(Deno.readFileSync(base));
  Deno.removeSync(base);
  for (
    const [bytes, fault] of [
      [whole.subarray(0, 100_000), /CATALOG_INVALID: .* found its end\n.*base\.tar, offset 100000/],
      [whole.subarray(1), /CATALOG_INVALID: Expected a tar header/],
    ] as const
  ) {
    Deno.writeFileSync(`${packed.data}/base.tar`, bytes);
    assert.match((await changes("--catalog", packed.data)).stderr, fault);
  }
  assert.match((await changes("--dbname", "shop", "--endpos", "9/0")).stderr, /WAL_ENDS_EARLY/);
  for (const args of [[], ["--dbname", "shpo"], ["--dbname", "12345"]]) {
    const { code, stderr } = await changes(...args);
    assert.equal(code, 2);
    assert.match(stderr, /one of: .*shop/);
  }
});

Deno.test("changes reads standard input", async () => {
  const piped = await walsieve(["changes", ...DEMO.slice(1), "-q"], {
    input: Deno.readFileSync(DEMO[0]),
  });
  // The demo adds a column with a default, which its older rows get with no trace in the WAL.
  assert.match(piped.stderr, /^walsieve: warning ROWS_MISSING: Table public.customer .*\n$/);
  assert.equal(piped.stdout, (await walsieve(["changes", ...DEMO])).stdout);
  assert.equal(piped.stdout.split("\n").length, 4005);
});

Deno.test("mistakes in the usage of changes exit with 2 and say what to do", async () => {
  const cases: [string[], RegExp][] = [
    [[DEMO[0]], /Pass --catalog/],
    [[...DEMO, "-o", "include-lns"], /Did you mean include-lsn/],
    [[...DEMO, "--format", "xml"], /deltaflood, json, wal2json/],
    [[...DEMO, "--startpos", "12"], /Expected an LSN/],
    [[...DEMO, "--startpos", "0/2", "--endpos", "0/1"], /ends before it starts/],
    [[...DEMO, "--start-time", "2026-03-01 12:00"], /with its zone/],
  ];
  for (const [args, message] of cases) {
    const { code, stdout, stderr } = await walsieve(["changes", ...args]);
    assert.deepEqual([code, stdout], [2, ""]);
    assert.match(stderr, message);
  }
});

Deno.test("times are read as people and PostgreSQL write them", () => {
  const noon = 12n * 3600n * 1_000_000n;
  for (
    const text of [
      "2000-01-01T12:00:00Z",
      "2000-01-01 12:00 utc",
      "2000-01-01 13:00+01",
      "2000-01-01 06:30:00 -0530",
      "2000-01-01 17:45+05:45",
    ]
  ) {
    assert.equal(parseTime(text), noon, text);
  }
  assert.equal(parseTime("2000-01-01 12:00:00.00025+00"), noon + 250n);
  assert.equal(parseTime("2000-01-02 UTC"), 2n * noon);
  const ago = { "30 seconds ago": 30, "10 min ago": 600, "1 Hour ago": 3600, "2 days ago": 172800 };
  for (const [text, seconds] of Object.entries(ago)) {
    const then = () => parseTime(new Date(Date.now() - seconds * 1000).toJSON());
    const [earliest, time, latest] = [then(), parseTime(text), then()];
    assert(earliest <= time && time <= latest, text);
  }
  for (
    const text of [
      "2026-02-30 12:00Z",
      "2026-01-01 25:00Z",
      "2026-01-01",
      "01/02/2026 12:00Z",
      "noon",
      "1 month ago",
      "",
    ]
  ) {
    assert.throws(() => parseTime(text), /with its zone/, text);
  }
});
