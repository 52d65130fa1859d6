// Rows reach a file of the name that `--file` gives, whatever another program does to that file.

import assert from "node:assert/strict";
import { connect } from "../../src/pg/connection.ts";
import { range, Running, Site } from "../run/support.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { insert } from "./support.ts";

testOnOneMajor(3, "Later rows reach a file of that name", async (major, test) => {
  await using site = await Site.create(major);
  const folder = `${site.cluster.folder}/out`;
  const file = `${folder}/lines`;
  Deno.mkdirSync(folder);
  await using daemon = new Running(site.args("stream", "--file", file));
  await daemon.sees("ready");
  const add = async (first: number, last = first) => {
    await site.sql(insert(first, last));
    await daemon.reaches(`row ${last}`, () => site.ids(file).includes(last));
  };
  await add(1);

  const disturbances: [string, () => void][] = [
    ["its removal", () => Deno.removeSync(file)],
    ["a rename with no SIGHUP", () => Deno.renameSync(file, `${file}.1`)],
    ["its replacement", () => Deno.renameSync(Deno.makeTempFileSync({ dir: folder }), file)],
    ["the removal of its folder", () => Deno.removeSync(folder, { recursive: true })],
    ["its truncation", () => Deno.truncateSync(file)],
  ];
  for (const [index, [name, disturb]] of disturbances.entries()) {
    await test.step(`after ${name}`, async () => {
      disturb();
      await add(index + 2);
      assert.deepEqual(site.ids(file), [index + 2]);
      assert.match(Deno.readTextFileSync(file), /^_table\t[^\n\0]*\n$/);
    });
  }
  await daemon.sees("FILE_TRUNCATED");

  await test.step("after its removal in the middle of a transaction's lines", async () => {
    const session = await connect(site.conninfo);
    const { size } = Deno.statSync(file);
    await session.query(insert(100, 300_000)).finally(() => session.close());
    const deadline = Date.now() + 60_000;
    while (Deno.statSync(file).size === size) assert(Date.now() < deadline);
    Deno.removeSync(file);
    await add(7);
    const ids = site.ids(file);
    // On a fast machine the transaction may have been written whole before the removal.
    assert.deepEqual(ids, ids.length === 1 ? [7] : [...range(100, 300_000), 7]);
  });

  await test.step("and a kill then repeats none", async () => {
    Deno.removeSync(file);
    await add(8);
    await daemon.kill();
    await site.sql(insert(9));
    assert.doesNotMatch(await site.catchUp("--file", file), /warning/);
    assert.deepEqual(site.ids(file), [8, 9]);
  });
});
