// A state of version 0.1.0 has no file of options. A run that gives no choice must not widen the old one.

import assert from "node:assert/strict";
import { cursorIn } from "../../src/run/state_folder.ts";
import { writeCursor } from "../../src/run/cursor.ts";
import { connect } from "../../src/pg/connection.ts";
import { idsIn, Site } from "../run/support.ts";
import { walsieve } from "../support/cli.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { printedBy } from "./support.ts";

/** Takes from a state what version 0.1.0 did not save. */
async function forgetOptions(state: string) {
  Deno.removeSync(`${state}/options`);
  const cursor = cursorIn(state)!;
  Object.assign(cursor.progress!.outputs.changes!, { accepted: undefined });
  await writeCursor(`${state}/cursor`, cursor);
}

testOnOneMajor(2, "A state with no saved options", async (major, test) => {
  await using site = await Site.create(major, { settings: { wal_keep_size: "99MB" } });
  await site.sql(`CREATE TABLE secret (LIKE t); INSERT INTO secret VALUES (7);
    CREATE UNLOGGED TABLE scratch (LIKE t); CREATE TABLE doomed (LIKE t)`);
  const argsOf = (name: string) => {
    site.state = `${site.cluster.folder}/${name}`;
    return site.args("stream");
  };
  const refusal = async (args: string[]) => {
    const { code, stdout, stderr } = await walsieve([...args, "--endpos", "now"]);
    assert.deepEqual([code, stdout], [2, ""], stderr);
    assert.match(stderr, /remedy: Give the choice.*--unset tables/);
    return stderr;
  };
  /** Does some work while a transaction is open, which keeps the restart point where it is. */
  const whileOpen = async (change: string, work: () => Promise<unknown>) => {
    const open = await connect(site.conninfo);
    try {
      await open.query(`BEGIN; ${change}`);
      await site.sql("CHECKPOINT");
      await work();
    } finally {
      await open.close();
    }
  };

  await test.step("loads no other table until it is given a choice", async () => {
    const args = argsOf("some");
    await printedBy(args, "--initial-load", "-o", "tables=t,doomed");
    await forgetOptions(site.state);
    assert.match(await refusal(args), /left out public\.secret,/);
    await site.sql("INSERT INTO t VALUES (1)");
    assert.deepEqual(idsIn(await printedBy(args, "-o", "tables=t")), [1]);
    Deno.removeSync(`${site.state}/options`);
    assert.match(await refusal(args), /chose only t,/);
    assert.deepEqual(idsIn(await printedBy(args, "--unset", "tables")), [7]);
  });

  await test.step("goes on if it chose all, whatever was made or dropped since", async () => {
    const args = [...argsOf("all"), "--initial-load"];
    await printedBy(args);
    await whileOpen("INSERT INTO public.t VALUES (2)", async () => {
      await site.sql("DROP TABLE doomed");
      await printedBy(args);
    });
    const { points, doneLsn } = cursorIn(site.state)!.progress!;
    assert(points[0].lsn < doneLsn);
    await forgetOptions(site.state);
    await site.sql("CREATE TABLE later (LIKE t); INSERT INTO later VALUES (3)");
    assert.deepEqual(idsIn(await printedBy(args)), [3]);
  });

  await test.step("and no load is refused if it passed over an open transaction", async () => {
    const args = argsOf("unloaded");
    await printedBy(args, "-o", "tables=t");
    await whileOpen("INSERT INTO public.secret VALUES (8)", () => printedBy(args));
    await forgetOptions(site.state);
    assert.match(await refusal(args), /left out public\.secret,/);
  });
});
