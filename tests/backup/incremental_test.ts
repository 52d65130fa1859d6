// PostgreSQL's incremental backups, in Barman's folders. The judge is pg_combinebackup. Debian's Barman
// is too old to take them, so pg_basebackup does, as a newer Barman would call it.

import assert from "node:assert/strict";
import { namesIn } from "../../src/fs/files.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { flipBit } from "../support/compression.ts";
import {
  addTablespace,
  assertRefused,
  assertUnpacksTo,
  backUp,
  changesAt,
  ROUNDS,
} from "./chain_support.ts";
import { filesOf } from "./walg_writer.ts";

Deno.test("a chain of incremental backups reads as pg_combinebackup joins it", async () => {
  await using cluster = await Cluster.create(17, {
    archive: true,
    settings: { summarize_wal: "on" },
  });
  await addTablespace(cluster);
  const server = `${cluster.folder}/shop`;
  const ids = ["20260101T000000", "20260102T000000", "20260103T000000"];
  const folders = ids.map((id) => `${server}/base/${id}`);
  const writeInfo = (round: number, parent: string | undefined) => {
    const label = Deno.readTextFileSync(`${folders[round]}/data/backup_label`);
    Deno.writeTextFileSync(
      `${server}/meta/${ids[round]}-backup.info`,
      `status=DONE\nbegin_xlog=${/LOCATION: (\S+)/.exec(label)![1]}\ntablespaces=[('far', 1, '/')]
end_time=2026-01-0${round + 1} 00:00:01+00:00\nparent_backup_id=${parent ?? "None"}\n`,
    );
  };
  for (const [round, script] of ROUNDS.entries()) {
    await cluster.sql(script);
    const earlier = round === 0 ? [] : ["-i", `${folders[round - 1]}/data/backup_manifest`];
    await backUp(cluster, folders[round], ...earlier);
    Deno.mkdirSync(`${server}/meta`, { recursive: true });
    writeInfo(round, ids[round - 1]);
  }
  Deno.writeTextFileSync(`${server}/identity.json`, "{}");
  Deno.symlinkSync(cluster.archive, `${server}/wals`);
  await cluster.sql("INSERT INTO t VALUES (1, 'after')");
  await cluster.switchWal();

  const oid = namesIn(folders[2]).find((name) => name !== "data");
  const joined = `${cluster.folder}/joined`;
  await cluster.tool("pg_combinebackup", [
    ...["-N", "-o", joined, "-T", `${folders[2]}/${oid}=${joined}-far`],
    ...folders.map((folder) => `${folder}/data`),
  ]);
  const increments = Object.entries(filesOf(`${folders[2]}/data`))
    .filter(([path, bytes]) => path.includes("INCREMENTAL.") && bytes.length > 8192);
  assert(increments.some(([path]) => path.startsWith("pg_tblspc/")));
  await assertUnpacksTo(server, filesOf(joined));
  const expected = await changesAt(cluster.archive, joined);
  assert.match(expected, /text\tafter\textra\t7/);
  assert.equal(await changesAt(server, folders[2]), expected);

  writeInfo(2, ids[0]);
  await assertRefused(server, "BACKUP_DAMAGED", /the backup before/);
  writeInfo(2, "20250101T000000");
  await assertRefused(server, "BACKUP_DAMAGED", /20250101T000000 that this one builds on/);
  writeInfo(2, ids[1]);
  const path = `${folders[1]}/data/base/5/INCREMENTAL.1249`;
  Deno.writeFileSync(path, flipBit(Deno.readFileSync(path), 8 * 9000));
  await assertRefused(server, "BACKUP_DAMAGED", /backup_manifest lists/);
});
