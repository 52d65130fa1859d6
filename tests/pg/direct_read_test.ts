import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { watchForSocket } from "../../src/pg/direct_read.ts";
import { identifySystem, startReplication } from "../../src/pg/replication.ts";
import { parseLsn } from "../../src/wal/lsn.ts";
import { newestMajor } from "../support/majors.ts";
import { createTlsCluster, open, refuses, scratchFolder, transports } from "./support.ts";

const isLinux = Deno.build.os === "linux";

Deno.test("WAL read on this thread and through the event loop joins up", async (t) => {
  await using cluster = await createTlsCluster(newestMajor);
  for (const [route, conninfo] of Object.entries(transports(cluster))) {
    await t.step(route, async () => {
      await cluster.switchWal();
      await using connection = await open(conninfo, {
        replication: "physical",
        readsDirectly: true,
      });
      const { lsn } = await identifySystem(connection);
      const stream = await startReplication(connection, { lsn, timeline: 1 });
      const copies: Uint8Array[] = [];
      let [position, directCount] = [lsn, 0];
      let segment = "";
      // The longest come in several messages, and the last of a read is cut short.
      for (const bytes of [1, 10, 9000, 1, 500_000, 1, 1]) {
        const [end, name] = (await cluster.sql(`
          SELECT pg_logical_emit_message(true, 'x', repeat('y', ${bytes})) \\gset
          SELECT lsn, pg_walfile_name(lsn) FROM pg_current_wal_flush_lsn() lsn`)).split("|");
        segment = name;
        while (position < parseLsn(end)!) {
          const direct = stream.nextWithin(60_000);
          const chunk = direct ?? (await stream.next()).value!;
          if (direct) directCount++;
          assert.equal(chunk.lsn, position);
          position += BigInt(chunk.bytes.length);
          copies.push(chunk.bytes.slice());
        }
      }
      const onDisk = Deno.readFileSync(`${cluster.data}/pg_wal/${segment}`);
      const start = Number(lsn) % onDisk.length;
      assert.ok(
        Buffer.concat(copies).equals(onDisk.subarray(start, start + Number(position - lsn))),
      );
      // One chunk may have come along with the answer to the command.
      assert.equal(directCount > 1, isLinux && route !== "tls");

      await cluster.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_replication");
      while (stream.nextWithin(60_000));
      await refuses(Array.fromAsync(stream, () => 0), "SOURCE_CONNECTION", /57P01|was lost/);
      assert.equal(stream.nextWithin(60_000), undefined);
    });
  }
});

Deno.test("a socket is read directly only if no other can be taken for it", async () => {
  using folder = scratchFolder();
  const address = { transport: "unix", path: `${folder.path}/socket` } as const;
  using listener = Deno.listen(address);
  const [findFirst, findEither] = [watchForSocket(), watchForSocket()];
  using _first = await Deno.connect(address);
  const read = findFirst();
  using peer = await listener.accept();
  assert.equal(findEither(), undefined);
  assert.equal(watchForSocket()(), undefined);

  const buffer = new Uint8Array(8);
  assert.equal(read?.(buffer, 1), isLinux ? 0 : undefined);
  await peer.write(Uint8Array.of(1, 2, 3));
  assert.equal(read?.(buffer, 60_000), isLinux ? 3 : undefined);
  await peer.closeWrite();
  assert.equal(read?.(buffer, 60_000), isLinux ? 0 : undefined);
});
