// Old rows against a trigger's history, from streams that are killed again and again.

import assert from "node:assert/strict";
import { statSync } from "node:fs";
import { takeSnapshot } from "../../src/commands/snapshot.ts";
import { rotated } from "../../tools/rotation.ts";
import { Running, Site, standbyOf } from "../run/support.ts";
import { walsieve } from "../support/cli.ts";
import { testOnOneMajor, variantFor } from "../support/majors.ts";
import { Random } from "../support/random.ts";
import { rotateCompression } from "./compression.ts";
import { assertHistory, CHOSEN, script, SET_UP, upheavals } from "./history.ts";

const sizeOf = (path: string) => statSync(path, { throwIfNoEntry: false })?.size ?? 0;

testOnOneMajor(
  0,
  "Old rows equal a trigger's history through kills and rewrites",
  async (major) => {
    const random = new Random(major);
    const levels = ["replica", "logical"];
    if (rotated("level", [false, true], major >> 1)) levels.reverse();
    await using site = await Site.create(major, {
      archive: true,
      hasChecksums: variantFor(major, [true, false]),
      settings: {
        wal_level: levels[0],
        allow_in_place_tablespaces: "on",
      },
    });
    const { cluster } = site;
    await rotateCompression(cluster);
    await site.sql(`${SET_UP} CREATE TABLESPACE other LOCATION '';`);
    const [snapshot, archived] = [`${cluster.folder}/snapshot`, `${cluster.folder}/archived.tsv`];
    await takeSnapshot(cluster.conninfo(), snapshot, { force: false });
    // One follows the server and spills its pages. The other follows the archive, with the defaults.
    const fromServer = site.args("stream", "--file", site.file, "--old-rows", "--memory", "1");
    const fromArchive = ["stream", "--archive", cluster.archive, "--catalog", snapshot]
      .concat("--state", `${site.state}2`, "--file", archived);
    const streams = [{ args: fromServer, file: site.file }, { args: fromArchive, file: archived }];
    await site.catchUp("--old-rows", ...CHOSEN);

    const restart = async (mode: "fast" | "immediate", level: string) => {
      await cluster.stop(mode);
      cluster.configure({ wal_level: level });
      await cluster.start();
    };
    const move = (tablespace: string) =>
      site.sql(`ALTER TABLE keyed SET TABLESPACE ${tablespace};
      ALTER TABLE keyless SET TABLESPACE ${tablespace}`);
    const strikes = [
      () => move("other"),
      () => restart("immediate", levels[0]),
      () => restart("fast", levels[1]),
      () => move("pg_default"),
      () => restart("immediate", levels[0]),
    ];
    for (const strike of strikes) {
      const sizes = streams.map(({ file }) => sizeOf(file));
      await using stack = new AsyncDisposableStack();
      const daemons = streams.map(({ args }) => stack.use(new Running([...args, ...CHOSEN])));
      const others = upheavals(random).filter(() => random.chance(60));
      await site.sql(script(random, [...others, "CHECKPOINT;", "CHECKPOINT;", "CHECKPOINT;"]));
      await strike();
      await site.sql(script(random, [], 5));
      await cluster.switchWal();
      await Promise.all(daemons.map(async (daemon, index) => {
        await daemon.reaches("more lines", () => sizeOf(streams[index].file) > sizes[index]);
        // Half of them live to save a cursor, and so to let the source recycle WAL.
        await daemon.publishes(index ? `${site.state}2` : site.state, random.pick([0, 2]));
        await daemon.kill();
      }));
      await site.sql(script(random, random.pick([[], ["CHECKPOINT;"]]), 5));
    }
    const end = await cluster.switchWal();
    await Promise.all(streams.map(async ({ args }) => {
      const { code, stderr } = await walsieve([...args, ...CHOSEN, "--endpos", end]);
      assert.equal(code, 0, stderr);
    }));
    await assertHistory(cluster, site.file);
    await assertHistory(cluster, archived, ["keyless"]);
  },
);

testOnOneMajor(1, "Old rows equal a trigger's history through a failover", async (major) => {
  const random = new Random(major);
  await using site = await Site.create(major, {
    hasChecksums: variantFor(major, [true, false]),
    settings: { wal_level: "replica", wal_keep_size: "256MB" },
  });
  const { cluster: primary } = site;
  await rotateCompression(primary);
  await site.sql(SET_UP);
  await using standby = await standbyOf(primary);
  site.conninfo = standby.conninfo();
  const options = ["--old-rows", ...CHOSEN];
  await site.catchUp(...options);
  const busy = () => script(random, [...upheavals(random), "CHECKPOINT;"]);
  for (const source of [primary, standby]) {
    await using stream = site.start(...options);
    const size = sizeOf(site.file);
    await source.sql(busy());
    await stream.reaches("more lines", () => sizeOf(site.file) > size);
    if (source === standby) continue;
    await primary.stop("immediate");
    await standby.promote();
    await standby.sql(script(random, []));
    await stream.publishes(site.state, 1);
  }
  await site.catchUp(...options);
  await assertHistory(standby, site.file);
});
