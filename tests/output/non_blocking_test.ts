// Every command gives the same bytes on a non-blocking standard output as on a blocking pipe.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { run } from "../../tools/process.ts";
import { idsIn, range, Running, Site } from "../run/support.ts";
import { WALSIEVE, walsieve } from "../support/cli.ts";
import { fixtureFiles, joined, segmentsOf } from "../support/fixtures.ts";
import { newestMajor } from "../support/majors.ts";
import { insert, nodeParent, runSlowly } from "./support.ts";

const shellWords = (words: string[]) =>
  words.map((word) => `'${word.replaceAll("'", "'\\''")}'`).join(" ");

/** Runs a command on a non-blocking terminal that passes bytes as they are. */
const onTerminal = (command: string[]) => [
  "script",
  "-qec",
  `stty raw -echo; dd oflag=nonblock count=0 status=none; exec ${shellWords(command)} 2>/dev/null`,
  "/dev/null",
];

function assertSame(found: { code: number; bytes: Uint8Array; stderr: string }, bytes: Uint8Array) {
  assert.equal(found.code, 0, found.stderr);
  assert.equal(found.bytes.length, bytes.length);
  assert.equal(Buffer.compare(found.bytes, bytes), 0);
}

Deno.test("filter reads and writes non-blocking pipes and sockets", async () => {
  const input = joined(segmentsOf(fixtureFiles(newestMajor)));
  const { bytes } = await walsieve(["filter"], { input });
  assert.equal(bytes.length, input.length);
  for (const kind of ["pipe", "socket"] as const) {
    assertSame(await runSlowly([...await nodeParent(kind), ...WALSIEVE, "filter"], input), bytes);
  }
});

Deno.test("A long message reaches a non-blocking standard error whole", async () => {
  const args = ["changes", "--catalog", "none", "-o", "x".repeat(120_000)];
  const expected = await walsieve(args);
  assert(expected.stderr.length > 120_000);
  const { code, stderr } = await runSlowly([...await nodeParent("pipe"), ...WALSIEVE, ...args]);
  assert.deepEqual([code, stderr === expected.stderr], [2, true]);
});

Deno.test("Lines come once on every kind of standard output", async (test) => {
  await using site = await Site.create(newestMajor, { archive: true, segmentMegabytes: 64 });
  const { folder, archive } = site.cluster;
  const catalog = `${folder}/catalog`;
  await walsieve(["snapshot", "--source", site.conninfo, "--out", catalog], { check: true });
  await walsieve(site.args("stream", "--endpos", "now", "--no-slot"), { check: true });
  await site.sql(insert(1, 30_000));
  let copies = 0;
  const stream = async () => {
    const state = `${site.state}-${copies++}`;
    await run("cp", ["-r", site.state, state]);
    return [...WALSIEVE, "stream", "--source", site.conninfo, "--state", state, "--endpos", "now"];
  };
  const expected = await runSlowly(await stream());
  assert.deepEqual(idsIn(new TextDecoder().decode(expected.bytes)), range(1, 30_000));

  const onEachKind = async (command: () => string[] | Promise<string[]>) => {
    for (const kind of ["pipe", "socket"] as const) {
      assertSame(await runSlowly([...await nodeParent(kind), ...await command()]), expected.bytes);
    }
    assertSame(await runSlowly(onTerminal(await command())), expected.bytes);
  };
  await test.step("from stream", () => onEachKind(stream));
  await test.step("from stream, into a file", async () => {
    await run("sh", ["-c", '"$@" > "$0"', site.file, ...await stream()]);
    assert.equal(Buffer.compare(Deno.readFileSync(site.file), expected.bytes), 0);
  });

  // A segment of 64 MB is enough for the printing thread.
  await site.cluster.switchWal();
  const changes = [...WALSIEVE, "changes", archive, "--catalog", catalog];
  await test.step("from the printing thread of changes", () => onEachKind(() => changes));
  await test.step("from the printing thread of stream", async () => {
    await site.sql("CREATE TABLE other (); SELECT pg_switch_wal(); CREATE TABLE another ()");
    const command = [...await nodeParent("socket"), ...await stream()];
    assertSame(await runSlowly(command), expected.bytes);
  });
});

Deno.test("A stream goes on, and stops, while nobody reads its log", async () => {
  await using site = await Site.create(newestMajor);
  // The log is a pipe that is full from the start, and that this shell keeps open.
  const script = 'mkfifo "$0"; exec 2<>"$0"; head -c 65536 /dev/zero >&2; exec "$@"';
  await site.catchUp();
  const program = ["sh", "-c", script, `${site.cluster.folder}/log`, ...WALSIEVE];
  await using daemon = new Running(site.args("stream"), program);
  await site.sql(insert(1));
  await daemon.reaches("a row", () => site.ids().length === 1);
  await daemon.stop();
});
