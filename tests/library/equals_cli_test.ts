// The library gives the bytes, the warnings and the errors of the commands, under every option.

import assert from "node:assert/strict";
import { changesCommand } from "../../cli/changes.ts";
import { filterCommand } from "../../cli/filter.ts";
import { formatOptions } from "../../cli/change_options.ts";
import { parseTime } from "../../cli/times.ts";
import {
  ChangeStream,
  DeltafloodStream,
  FilterStream,
  formatLsn,
  JsonStream,
  openCatalog,
  Wal2jsonStream,
  type Warning,
} from "../../mod.ts";
import { concat } from "../../src/base/bytes.ts";
import { PLUGINS } from "../../src/destinations/registry.ts";
import { DELTAFLOOD_OPTIONS } from "../../src/formats/deltaflood.ts";
import { JSON_OPTIONS } from "../../src/formats/json/lines.ts";
import { WAL2JSON_OPTIONS } from "../../src/formats/wal2json_options.ts";
import { parseLsn } from "../../src/wal/lsn.ts";
import { fixture } from "../fuzz/corpus.ts";
import { walsieve } from "../support/cli.ts";
import { Source } from "../support/decoding.ts";
import { assertSameBytes, Scratch } from "../support/fixtures.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { chunked } from "../support/sieve.ts";

interface Input {
  wal: Uint8Array;
  snapshot: string;
}

/** Each flag of the two commands, as options of the library. */
const FLAGS: Record<string, (value: string) => object> = {
  "--dbname": (database) => ({ database }),
  "--startpos": (lsn) => ({ startLsn: parseLsn(lsn) }),
  "--endpos": (lsn) => ({ endLsn: parseLsn(lsn) }),
  "--start-time": (time) => ({ startTime: parseTime(time) }),
  "--end-time": (time) => ({ endTime: parseTime(time) }),
  "--skip-incomplete": () => ({ skipIncomplete: true }),
  "--unknown-as-hex": () => ({ unknownAsHex: true }),
  "--old-rows": () => ({ oldRows: true }),
  "--no-old-rows": () => ({ oldRows: false }),
  "--raw-encoding": () => ({ rawEncoding: true }),
  "--money-digits": (digits) => ({ moneyDigits: Number(digits) }),
  "--memory": (megabytes) => ({ memoryBytes: Number(megabytes) * 2 ** 20 }),
  "--spill-dir": (spillDir) => ({ spillDir }),
  "--partial": () => ({ allowPartial: true }),
  "--keep-toast": () => ({ keepToast: true }),
  "--keep-statistics": () => ({ keepStatistics: true }),
  "--keep-large-objects": () => ({ keepLargeObjects: true }),
  "--format": (format) => ({ format }),
  "--catalog": (snapshot) => ({ snapshot }),
  "--table": (pattern) => ({ tablePatterns: [pattern] }),
  "--exclude-table": (pattern) => ({ excludeTablePatterns: [pattern] }),
  "--exclude-column": (pattern) => ({ excludeColumns: [pattern] }),
  "--option": () => ({}),
};

/** These are about files, servers and summaries, which the streams do not deal with. */
const COMMAND_ONLY =
  /^--(in|timeline|no-siblings|quiet|out-.*|(no-)?manifest|force|state|source|copy-dir|slot|no-slot|archive|restore-command|first-segment|log-format|metrics|unset|key)$/;

const options = (words: string) => words.split(" ").map((option) => `--option=${option}`);
const json = (words: string) => ["--format=wal2json", ...options(words)];

/** Together they give every option of a format another value than its default, where it has one. */
const DELTAFLOOD_RUNS = [
  options("include-lsn full-name skip-nulls=off null=- separator=| include-oids=off only-local"),
  options("tables=whole,parent,none strict-names=off include-xids=off convert-bool=off"),
  options("plugin-exact escape-chars=off escape-unicode include-database"),
  options("include-unchanged=off include-truncate=off include-rewrites=off follow-ddl"),
];
const JSON_RUNS = [
  "include-messages include-database=off only-local",
  "include-schema-changes=off strict-names=off include-rewrites=off follow-ddl=off",
].map((words) => ["--format=json", ...options(words)]);
const WAL2JSON_RUNS = [
  json(
    "format-version=2 include-xids include-lsn include-timestamp include-origin include-type-oids " +
      "include-not-null include-column-positions include-pk numeric-data-types-as-string " +
      "filter-tables=*.rare add-msg-prefixes=prefix include-typmod=off pretty-print write-in-chunks",
  ),
  json(
    "include-schemas=off include-types=off include-transaction=off filter-origins=1 " +
      "add-tables=*.orders,*.whole,*.none strict-names=off filter-msg-prefixes=prefix " +
      "include-rewrites=off follow-ddl=off include-database include-truncate=off",
  ),
  json(
    "plugin-exact actions=insert,delete include-rewrites include-default=off " +
      "include-domain-data-type=off partition-root=off",
  ),
];

function formatTime(time: bigint) {
  const date = new Date(Date.UTC(2000, 0) + Number(time / 1000n));
  return date.toJSON().replace("Z", `${time % 1000n}Z`.padStart(4, "0"));
}

function valueOf(flag: string) {
  return flag.slice(flag.indexOf("=") + 1);
}

function formatOptionsIn(flags: string[]) {
  return formatOptions(flags.filter((flag) => flag.startsWith("--option=")).map(valueOf));
}

async function runLibrary(command: string, wal: Uint8Array, flags: string[]) {
  const given = Object.assign({}, ...flags.map((flag) => FLAGS[flag.split("=")[0]](valueOf(flag))));
  const parts: Uint8Array[] = [];
  const codes: string[] = [];
  const onWarning = ({ code }: Warning) => void codes.push(code);
  const catalog = given.snapshot && await openCatalog(given.snapshot, given);
  const streamOptions = { ...given, database: undefined, catalog, onWarning };
  const streams = { deltaflood: DeltafloodStream, json: JsonStream, wal2json: Wal2jsonStream };
  const Format = streams[given.format as keyof typeof streams ?? "deltaflood"];
  const input = chunked(wal, [1001, 70_001]);
  const output = command === "filter"
    ? input.pipeThrough(new FilterStream(streamOptions))
    : input.pipeThrough(new ChangeStream(streamOptions))
      .pipeThrough(new Format(formatOptionsIn(flags), onWarning));
  await output.pipeTo(new WritableStream({ write: (part) => void parts.push(part) }))
    .catch((error) => codes.push(error.code ?? assert.ifError(error)));
  return { bytes: concat(parts), codes: codes.sort() };
}

/** Returns what both have given: the output, and the codes of the warnings and of any error. */
async function assertEqualRuns(command: string, wal: Uint8Array, flags: string[]) {
  const [library, cli] = await Promise.all([
    runLibrary(command, wal, flags),
    walsieve([command, "--quiet", ...flags], { input: wal }),
  ]);
  const codes = Array.from(
    cli.stderr.matchAll(/(?:warning|error) ([A-Z_]+):/g),
    ([, code]) => code,
  );
  assert.deepEqual(library.codes, codes.sort(), `${flags.join(" ")}\n${cli.stderr}`);
  assertSameBytes(library.bytes, cli.bytes, flags.join(" "));
  return { ...library, text: cli.stdout };
}

function changes({ wal, snapshot }: Input, flags: string[] = []) {
  return assertEqualRuns("changes", wal, [`--catalog=${snapshot}`, ...flags]);
}

/** WAL with DDL, a rewrite, TOAST, origins and messages. */
function fuzzInput(scratch: Scratch): Input {
  const snapshot = `${scratch.folder({ snapshot: fixture("snapshot") })}/snapshot`;
  return { wal: fixture("wal"), snapshot };
}

Deno.test("every option of the commands and of the formats is among those compared", () => {
  const flags = [changesCommand(), filterCommand()].flatMap(({ options }) => options);
  const ofDestinations = PLUGINS.flatMap(({ flags }) => flags).map((flag) =>
    flag.usage.split(" ")[0]
  );
  const names = flags.map(({ long }) => long!).filter((name) => !ofDestinations.includes(name));
  assert.deepEqual(names.filter((name) => !(name in FLAGS) && !COMMAND_ONLY.test(name)), []);
  const used = (runs: string[][]) => Object.keys(formatOptionsIn(runs.flat())).sort();
  assert.deepEqual(used(DELTAFLOOD_RUNS), DELTAFLOOD_OPTIONS.toSorted());
  assert.deepEqual(used(JSON_RUNS), JSON_OPTIONS.toSorted());
  assert.deepEqual(used(WAL2JSON_RUNS), WAL2JSON_OPTIONS.toSorted());
});

Deno.test("the format streams equal `changes` under every option of a format", async () => {
  using scratch = new Scratch();
  const input = fuzzInput(scratch);
  const texts = [];
  for (const flags of [...DELTAFLOOD_RUNS, ...JSON_RUNS, ...WAL2JSON_RUNS]) {
    texts.push((await changes(input, flags)).text);
  }
  const choices = ["--table=w*", "--exclude-table=whole", "--exclude-column=ints.b"];
  for (const flag of ["--old-rows", "--no-old-rows", ...choices]) {
    texts.push((await changes(input, [flag])).text);
  }
  assert.equal(new Set(["", ...texts]).size, texts.length + 1);
  // The rows of a rewrite follow its truncate.
  assert.match(texts[1], /whole\t_action\ttruncate\n.*\tadded\tdefault\n/);
});

Deno.test("ChangeStream equals `changes` in a range, and ignores damage after its end", async () => {
  using scratch = new Scratch();
  const input = fuzzInput(scratch);
  const stream = new ChangeStream({ catalog: await openCatalog(input.snapshot) });
  const batches = await Array.fromAsync(chunked(input.wal, []).pipeThrough(stream));
  const commits = batches.filter((batch) => batch.kind === "rows" && [...batch].length > 0)
    .map(({ transaction }) => transaction);
  const [first, last] = [commits[2], commits[8]];
  const byTime = await changes(input, [
    `--start-time=${formatTime(first.time)}`,
    `--end-time=${formatTime(last.time)}`,
  ]);
  const damaged = { ...input, wal: input.wal.slice() };
  damaged.wal[Number(commits[9].commitLsn) % input.wal.length + 20] ^= 1;
  const byLsn = await changes(damaged, [
    `--startpos=${formatLsn(first.commitLsn)}`,
    `--endpos=${formatLsn(last.commitLsn)}`,
  ]);
  assert.equal(new Set(byLsn.text.match(/_xid\t\d+/g)).size, 7);
  assert.deepEqual([byLsn.text, byLsn.codes], [byTime.text, []]);
  assert.deepEqual((await changes(damaged)).codes, ["WAL_BAD_CRC"]);
  const cut = { ...input, wal: input.wal.subarray(0, Number(last.endLsn) % input.wal.length + 99) };
  const early = await changes(cut, ["--partial", "--endpos=1/0"]);
  assert(early.codes.includes("WAL_ENDS_EARLY"));
});

Deno.test("FilterStream equals `filter`, with and without a catalog and the keep options", async () => {
  using scratch = new Scratch();
  const { wal, snapshot } = fuzzInput(scratch);
  const catalog = `--catalog=${snapshot}`;
  const keepsAll = [catalog, "--keep-toast", "--keep-statistics", "--keep-large-objects"];
  const outputs = [];
  for (const flags of [[], [catalog], keepsAll]) {
    outputs.push((await assertEqualRuns("filter", wal, flags)).bytes);
  }
  assert.deepEqual(outputs.map(({ length }) => length), [wal.length, wal.length, wal.length]);
  assert(outputs[1].some((byte, index) => byte !== outputs[2][index]));
});

// No fixture has another encoding, a type with no codec, or a transaction that began before its WAL.
testOnOneMajor(2, "the streams equal `changes` on odd tables and values", async (major) => {
  await using source = await Source.create(major);
  await source.sql("CREATE DATABASE latin ENCODING LATIN1 LOCALE 'C' TEMPLATE template0");
  source.database = "latin";
  await source.sql(`CREATE EXTENSION isn; CREATE SCHEMA other;
    CREATE TABLE book (code isbn13, title text, price money); CREATE TABLE other.book (id int);
    CREATE TABLE root (id int) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF root DEFAULT;
    CREATE UNLOGGED TABLE scratch (id int)`);
  const older = await source.session();
  await older.query("BEGIN; INSERT INTO root VALUES (0)");
  await source.cluster.switchWal();
  await source.takeSnapshot();
  await older.query("COMMIT");
  await source.sql(`INSERT INTO book VALUES ('9780306406157', 'caf' || chr(233), 1.5);
    INSERT INTO root SELECT generate_series(1, 30000); INSERT INTO other.book VALUES (1);
    ALTER TABLE root DETACH PARTITION part`);
  const segments = await Array.fromAsync(await source.wal());
  const { lsn, cluster: { segmentBytes } } = await openCatalog(source.snapshot);
  const first = segments.findIndex((segment) =>
    new DataView(segment.buffer).getBigUint64(8, true) + BigInt(segmentBytes) > lsn
  );
  const input = { wal: concat(segments.slice(first)), snapshot: source.snapshot };
  const skipping = (...flags: string[]) => changes(input, ["--skip-incomplete", ...flags]);

  assert.deepEqual((await changes(input, options("tables=root"))).codes, [
    "TRANSACTION_INCOMPLETE",
  ]);
  const small = ["--memory=1", `--spill-dir=${source.cluster.folder}`, "--dbname=latin"];
  const detached = await skipping(...small, ...options("tables=root,none"));
  assert(detached.text.endsWith("_action\ttruncate\n"));
  assert.deepEqual(detached.codes, ["TABLE_UNKNOWN", "TRANSACTION_INCOMPLETE"]);
  const raw = await skipping("--unknown-as-hex", "--raw-encoding", "--money-digits=2");
  assert(raw.bytes.includes(233));
  assert.deepEqual(raw.codes, ["TABLE_AMBIGUOUS", "TRANSACTION_INCOMPLETE"]);
  assert.deepEqual((await skipping(...options("tables=scratch"))).codes, ["TABLE_WITHOUT_WAL"]);
});
