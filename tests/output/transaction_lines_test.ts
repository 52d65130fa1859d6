// In wal2json's version 1 a transaction is one line, however large it is.

import assert from "node:assert/strict";
import { statSync } from "node:fs";
import { fromRoot } from "../../tools/root.ts";
import { Site, until } from "../run/support.ts";
import { WALSIEVE, walsieve } from "../support/cli.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { insert, printedBy } from "./support.ts";

const VERSION_1 = ["--format", "wal2json", "-o", "format-version=1", "-o", "include-default"];
const ROWS = 20_000;

const linesOf = (text: string) => text.split("\n").slice(0, -1);
/** How many changes each line has. */
const sizesOf = (lines: string[]) => lines.map((line) => JSON.parse(line).change.length);

testOnOneMajor(1, "a transaction's line survives a kill", async (major, test) => {
  await using site = await Site.create(major);
  const read = () => Deno.readTextFileSync(site.file);
  let nextId = 1;
  const write = (...counts: number[]) =>
    site.sql(counts.map((count) => insert(nextId, (nextId += count) - 1)).join(""));

  await test.step("a load is a truncate and inserts, on many short lines", async () => {
    await site.sql("ALTER TABLE t ALTER body SET DEFAULT 'none'");
    await write(ROWS);
    await site.catchUp(...VERSION_1, "--initial-load");
    const lines = linesOf(read());
    const [truncate, ...inserts] = lines.flatMap((line) => JSON.parse(line).change);
    assert.deepEqual(truncate, { kind: "truncate", schema: "public", table: "t" });
    assert.deepEqual(inserts.at(-1).columndefaults, [null, "'none'::text"]);
    assert.deepEqual([inserts.length, lines.length > 2], [ROWS, true]);
  });

  await test.step("a file gets the rest of the line that was cut", async () => {
    const { size } = statSync(site.file);
    const before = `${site.state}.before`;
    await using daemon = site.start();
    await daemon.sees("ready");
    await daemon.kill();
    await write(1, ROWS, 2);
    // The cursor of the killed run, with a file that a later run had begun to add to.
    await new Deno.Command("cp", { args: ["-Rp", site.state, before] }).output();
    await site.sql(
      "SELECT pg_copy_physical_replication_slot(slot_name, 'keeper') FROM pg_replication_slots",
    );
    await site.catchUp();
    const whole = read();
    Deno.removeSync(site.state, { recursive: true });
    Deno.renameSync(before, site.state);
    Deno.truncateSync(site.file, size + 1_000_001);
    assert.doesNotMatch(await site.catchUp(), /warning/i);
    assert(read() === whole);
    assert.deepEqual(sizesOf(linesOf(whole.slice(size))), [1, ROWS, 2]);
  });

  await test.step("a file takes only one version", async () => {
    const { code, stderr } = await site.attempt("-o", "format-version=2");
    assert.equal(code, 2);
    assert.match(stderr, /Pass --format wal2json -o format-version=1/);
  });

  await test.step("a reader that outlives the kill gets the line again, on a new line", async () => {
    const args = [...site.args("stream"), "--file", "-"];
    await printedBy(args);
    await write(ROWS, 3);
    // Both runs write to one pipe. The first blocks in the long line, since nothing is read yet.
    const script = '"$@" & echo $! >&2; wait; exec "$@" --endpos now';
    const child = new Deno.Command("sh", {
      args: ["-c", `(${script}) | cat`, "sh", ...WALSIEVE, ...args],
      stdout: "piped",
      stderr: "piped",
    }).spawn();
    let log = "";
    const logged = (async () => {
      for await (const text of child.stderr.pipeThrough(new TextDecoderStream())) log += text;
    })();
    const reader = child.stdout.getReader();
    let text = new TextDecoder().decode((await reader.read()).value);
    await until(() => log, () => /^\d+$/m.test(log));
    Deno.kill(Number(/^\d+$/m.exec(log)![0]), "SIGKILL");
    for (let step; !(step = await reader.read()).done;) {
      text += new TextDecoder().decode(step.value);
    }
    await Promise.all([logged, child.status]);
    const [cut, ...lines] = linesOf(text);
    assert(lines[0].startsWith(cut) && lines[0].length > cut.length, log);
    assert.deepEqual(sizesOf(lines), [ROWS, 3]);
    // A new reader gets no such line break.
    await write(4);
    assert.deepEqual(sizesOf(linesOf(await printedBy(args))), [4]);
  });

  await test.step("check finds a default that cannot be printed", async () => {
    await site.sql("CREATE TABLE markup (body xml DEFAULT xmlelement(name a))");
    const { code, stdout } = await walsieve(["check", "--source", site.conninfo, ...VERSION_1]);
    assert.equal(code, 1);
    assert.match(stdout, /DEFAULT_UNPRINTABLE.*public.markup, column body/s);
    assert.doesNotMatch(stdout, /public\.t, column/);
  });
});

Deno.test("a snapshot of an earlier release gives version 1, but no defaults", async () => {
  const cwd = fromRoot("fixtures/formats/1");
  const segments = ["000000010000000000000010.gz", "000000010000000000000011.gz"];
  const args = ["changes", ...segments, "--catalog", "snapshot", ...VERSION_1];
  const refused = await walsieve(args, { cwd });
  assert.deepEqual([refused.code, refused.stdout], [1, ""]);
  assert.match(refused.stderr, /CATALOG_TOO_OLD.*new snapshot/s);
  const { stdout } = await walsieve([...args, "-o", "include-default=off"], { cwd, check: true });
  assert.match(stdout, /"columnvalues":\[2,"streamed",5]/);
});
