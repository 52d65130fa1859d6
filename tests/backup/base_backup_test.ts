import assert from "node:assert/strict";
import { listBackups } from "../../src/backup/backup.ts";
import { mount, unmount } from "../../src/store/mounts.ts";
import { list, read, stat } from "../../src/store/store.ts";
import { Minio } from "../../tools/minio.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { RUNS_ALL, shareOf } from "../../tools/rotation.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { assertHolds, DAMAGES, faultOf, makeTables, tableFiles, withEdited } from "./support.ts";

testOnOneMajor(
  0,
  "pg_basebackup's backups give the files that the server had",
  async (major, test) => {
    await using cluster = await Cluster.create(major);
    await makeTables(cluster);
    const backUp = async (name: string, ...args: string[]) => {
      await cluster.tool("pg_basebackup", ["-D", name, "-c", "fast", "--no-sync", ...args]);
      return `${cluster.folder}/${name}`;
    };
    const moved = `-T${cluster.folder}/space=${cluster.folder}/moved`;
    const plain = await backUp("plain", moved, "--manifest-checksums=SHA256");
    const tar = await backUp("tar", "-Ft");
    const packed = [await backUp("gzip", "-Ft", "-Z1")];
    // Only Debian's build is sure to have these.
    for (const type of cluster.bin.startsWith("/usr/") ? shareOf("tar", ["lz4", "zstd"]) : []) {
      packed.push(await backUp(type, "-Ft", `-Z${type}`));
    }
    const files = await tableFiles(cluster);

    await test.step("on disk", async () => {
      for (const location of [plain, tar, `${tar}/base.tar`, ...packed]) {
        await assertHolds(
          location,
          files,
        );
      }
    });

    await test.step("a plain tar is passed over once", async () => {
      let readBytes = 0;
      const local = (location: string) => tar + location.slice(counted.length);
      const counted = mount("counted", {
        list: () => list(tar),
        stat: (location) => stat(local(location)),
        async *read(location, range) {
          for await (const chunk of read(local(location), range)) {
            if (location.endsWith("/base.tar")) readBytes += chunk.length;
            yield chunk;
          }
        },
      });
      await assertHolds(counted, files).finally(() => unmount(counted));
      const { size } = Deno.statSync(`${tar}/base.tar`);
      assert(readBytes > size / 2 && readBytes < 1.5 * size, `${readBytes} of ${size}`);
    });

    await test.step("a backup's WAL may go on in another folder", async () => {
      const { folder, data } = cluster;
      // The backup starts in one segment and ends in the next.
      const label = await cluster.sql(`
      SELECT FROM pg_backup_start('split', true); INSERT INTO item VALUES (1);
      SELECT FROM pg_switch_wal();
      \\! cp -R data split && rm split/pg_wal/0* && mkdir first later
      SELECT labelfile FROM pg_backup_stop(false)`);
      Deno.writeTextFileSync(`${folder}/split/backup_label`, label.trim());
      const [, first] = /\(file (\w+)\)/.exec(label)!;
      for (const { name } of Deno.readDirSync(`${data}/pg_wal`)) {
        if (name.length !== first.length || name < first) continue;
        const to = name === first ? "first" : "later";
        Deno.copyFileSync(`${data}/pg_wal/${name}`, `${folder}/${to}/${name}`);
      }
      await using backup = await (await listBackups(`${folder}/split`))[0].open();
      const mirror = (...names: string[]) =>
        backup.mirror(names.map((name) => `${folder}/${name}`), () => "all");
      assert.equal((await faultOf(mirror("first"))).code, "CATALOG_WAL_MISSING");
      assert.equal((await mirror("first", "later")).timeline, 1);
    });

    await test.step("on an object store", async () => {
      await using minio = await Minio.start();
      for (const [index, location] of [tar, ...RUNS_ALL ? [packed[0], plain] : []].entries()) {
        await assertHolds(await minio.upload(location, `backup-${index}`), files);
      }
    });

    await test.step("a table's file is checked against backup_manifest", async () => {
      const near = files.find(({ bytes }) => bytes.length > 2 ** 20)!;
      const file = `${plain}/${near.path}`;
      for (const damage of DAMAGES) {
        const { code, position } = await withEdited(
          file,
          damage,
          () => faultOf(assertHolds(plain, files)),
        );
        assert.deepEqual([code, position.file], ["BACKUP_DAMAGED", file]);
      }
      const flip = (bytes: Uint8Array) => {
        const at = new TextDecoder("latin1").decode(bytes).indexOf(`${near.path}\0`) + 1000;
        return bytes.with(at, bytes[at] ^ 1);
      };
      const fault = await withEdited(
        `${tar}/base.tar`,
        flip,
        () => faultOf(assertHolds(tar, files)),
      );
      assert.deepEqual([fault.code, fault.position.file], [
        "BACKUP_DAMAGED",
        `${tar}/${near.path}`,
      ]);
    });

    await test.step("a folder that is no backup", async () => {
      assert.equal((await faultOf(listBackups(cluster.archive))).code, "CATALOG_INVALID");
      assert.equal((await faultOf(listBackups(`${cluster.folder}/none`))).code, "IO_FAILED");
    });
  },
);
