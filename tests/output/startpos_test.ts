// `stream --startpos`, and the lines that a stream with a shadow keeps for its consumer.

import assert from "node:assert/strict";
import { cursorIn } from "../../src/run/state_folder.ts";
import { formatLsn, parseLsn } from "../../src/wal/lsn.ts";
import { hostFlags } from "../toast/support.ts";
import { idsIn, range, Running, Site } from "../run/support.ts";
import { walsieve } from "../support/cli.ts";
import { BIG } from "../support/decoding.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { Consumer, insert, printedBy } from "./support.ts";

/** The position just after the commit of the row with this id. */
function after(lines: string, id: number) {
  const [, lsn] = new RegExp(`\\t_lsn\\t(\\S+).*\\tid\\t${id}\\b`).exec(lines) ??
    assert.fail(`No row ${id}`);
  return formatLsn(parseLsn(lsn)! + 1n);
}

async function refusal(args: string[], ...more: string[]) {
  const { code, stdout, stderr } = await walsieve([...args, "--endpos", "now", ...more]);
  assert.notEqual(code, 0);
  assert.equal(stdout, "");
  return stderr;
}

testOnOneMajor(1, "A consumer resumes from its own position", async (major, test) => {
  await using site = await Site.create(major, {
    archive: true,
    settings: { wal_keep_size: "99MB" },
  });
  const args = site.args("stream", "-o", "include-lsn");
  const idsFrom = async (lsn: string, ...more: string[]) =>
    idsIn(await printedBy(args, "--startpos", lsn, ...more));
  const now = () => site.sql("SELECT pg_current_wal_insert_lsn()");
  const early = await now();

  await test.step("but not in a first run, which then leaves no slot", async () => {
    assert.match(await refusal(args, "--startpos", early), /USAGE: --startpos resumes an earlier/);
    assert.equal(await site.sql("SELECT count(*) FROM pg_replication_slots"), "0");
  });
  await printedBy(args);
  await site.sql(`${insert(1)} BEGIN; ${insert(3)} PREPARE TRANSACTION 'p'; ${insert(2)}`);
  const first = await printedBy(args);
  await site.sql(`COMMIT PREPARED 'p'; ${insert(4)}`);
  const second = await printedBy(args);

  await test.step("among the lines that count as delivered", async () => {
    assert.deepEqual(await idsFrom(after(first, 1)), [2, 3, 4]);
    assert.deepEqual(await idsFrom(after(first, 2)), [3, 4]);
    assert.deepEqual(await idsFrom(after(second, 4)), []);
    assert.equal(await printedBy(args), "");
  });

  await test.step("beyond the cursor, but not beyond the source", async () => {
    await site.sql(insert(5));
    const lsn = await now();
    await site.sql(insert(6));
    assert.match(
      await refusal(args, "--startpos", "FF/0"),
      /USAGE: .* up to the source's position/,
    );
    assert.deepEqual(await idsFrom(lsn), [6]);
  });

  await test.step("not from before the state, and the remedy names the earliest position", async () => {
    const stderr = await refusal(args, "--startpos", early);
    assert.match(stderr, /STATE_INVALID/);
    assert.deepEqual(await idsFrom(/Pass --startpos (\S+)/.exec(stderr)![1]), range(1, 6));
  });

  await test.step("from the archive once the source lacks the WAL, with the state unharmed", async () => {
    await site.sql("ALTER SYSTEM SET wal_keep_size = 0; SELECT pg_reload_conf()");
    for (const id of [7, 8]) {
      await site.cluster.switchWal();
      await site.sql(insert(id));
      await printedBy(args);
      await site.sql("CHECKPOINT");
    }
    const stderr = await refusal(args, "--startpos", after(first, 1));
    assert.match(stderr, /WAL_GAP: --startpos .*remedy: Pass --archive/s);
    await site.sql(insert(9));
    assert.deepEqual(idsIn(await printedBy(args)), [9]);
    assert.deepEqual(
      await idsFrom(after(first, 1), "--archive", site.cluster.archive),
      range(2, 9),
    );
  });

  await test.step("not from before a load", async () => {
    const loaded = await printedBy(args, "--initial-load");
    await site.sql(`${insert(10)} CHECKPOINT`);
    await printedBy(args);
    assert.match(await refusal(args, "--startpos", after(first, 1)), /STATE_INVALID/);
    assert.equal(idsIn(loaded).length, 9);
  });
});

testOnOneMajor(
  2,
  "With a shadow, repeated lines keep values that are gone since",
  async (major) => {
    await using site = await Site.create(major);
    await site.sql(`${BIG} ${insert(1, 10, "big(100) || g")} CREATE TABLE filler (body text)`);
    const bodies = (await site.sql("SELECT body FROM t ORDER BY id")).split("\n");
    const args = site.args(
      "stream",
      "-o",
      "include-lsn",
      "-o",
      "tables=t",
      ...hostFlags(site.cluster),
    );
    await using daemon = new Running([...args, "--toast", "shadow", "--toast-window", "1"]);
    const consumer = new Consumer(daemon);
    await daemon.sees("ready");
    // The filler overflows the window, so that the update after it needs an early cursor.
    const update = (id: number) =>
      `INSERT INTO filler VALUES (repeat(big(10000), 5)); UPDATE t SET id = id + 100 WHERE id = ${id};`;
    await site.sql(range(1, 10).map(update).join(""));
    await site.sql("DELETE FROM t; VACUUM t");
    const end = parseLsn(await site.sql("SELECT pg_current_wal_flush_lsn()"))!;
    // Nothing has been read so far, so no cursor has waited for the consumer.
    const progress = () => cursorIn(site.state)!.progress!;
    await daemon.reaches("a cursor past the vacuum", () => progress().doneLsn >= end);
    await daemon.reaches("early cursors", () => site.published.toast!.forced_checkpoints! > 0);
    await consumer.readUpTo(110);
    await consumer.die();
    assert.equal(await daemon.exited, 1);

    assert.match(await refusal(args, "--file", site.file), /USAGE: .*Run once with --file -/s);
    const lines = await printedBy(args, "--startpos", after(consumer.text, 105));
    const updates = Array.from(lines.matchAll(/update\tid\t\d+\tbody\t(\S+)/g), ([, body]) => body);
    assert.deepEqual(updates, bodies.slice(5));
    assert.equal(await printedBy(args), "");
    assert.deepEqual(
      [...Deno.readDirSync(site.state)].filter(({ name }) => /^lines/.test(name)),
      [],
    );
    assert.match(await refusal(args, "--startpos", after(lines, 107)), /STATE_INVALID/);
  },
);
