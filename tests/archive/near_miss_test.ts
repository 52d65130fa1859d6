// A folder that is one level off gets a pointer to the right one.

import assert from "node:assert/strict";
import { warnOfFoldersWithoutWal } from "../../src/archive/near_miss.ts";
import { planRun } from "../../src/archive/plan.ts";
import { listBackups } from "../../src/backup/backup.ts";

Deno.test("A folder beside the WAL or the backup names the right one", async () => {
  const top = Deno.makeTempDirSync();
  try {
    for (const folder of ["wal", "monday/global"]) {
      Deno.mkdirSync(`${top}/${folder}`, { recursive: true });
    }
    Deno.writeTextFileSync(`${top}/wal/000000010000000000000001`, "");
    Deno.writeTextFileSync(`${top}/monday/backup_label`, "");
    await assert.rejects(planRun([top]), { remedy: /There is WAL in \S+\/wal$/ });
    await assert.rejects(listBackups(top), { remedy: /There is a backup in \S+\/monday$/ });
    await assert.rejects(listBackups(`${top}/monday/global`), { remedy: /in \S+\/global\/\.\.$/ });

    const warnings: string[] = [];
    await warnOfFoldersWithoutWal([top, `${top}/wal`], ({ message }) => warnings.push(message));
    assert.deepEqual(warnings, [
      `Found no WAL segment in ${top}, so it adds nothing. There is WAL in ${top}/wal`,
    ]);
  } finally {
    Deno.removeSync(top, { recursive: true });
  }
});
