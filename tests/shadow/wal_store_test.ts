import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { disk } from "../../src/fs/disk.ts";
import { namesIn } from "../../src/fs/files.ts";
import { WalStore, type WalStoreOptions } from "../../src/destinations/shadow/wal_store.ts";
import { concat } from "../../src/base/bytes.ts";
import { segmentName } from "../../src/wal/segment_name.ts";
import { refuses } from "../pg/support.ts";
import { account, lineOf, SEGMENT, stateFolder } from "./support.ts";

const WAL = new Uint8Array(randomBytes(8 * SEGMENT));
const at = (segments: number) => BigInt(segments * SEGMENT);
const slice = (from: number, to: number) => WAL.subarray(from * SEGMENT, to * SEGMENT);
const nameOf = (timeline: number, segment: number) => segmentName(timeline, at(segment), SEGMENT);
const isSame = (left: Uint8Array, right: Uint8Array) =>
  left.length === right.length && left.every((byte, index) => byte === right[index]);

async function openStore(folder: string, options: Partial<WalStoreOptions> = {}) {
  const store = await WalStore.open({
    ...{ folder, account, history: lineOf(), startLsn: at(1), writtenLsn: at(1) },
    releasedLsn: at(1),
    cluster: { major: 17, systemId: 1n, segmentBytes: SEGMENT },
    ...options,
  });
  return Object.assign(store, { [Symbol.asyncDispose]: () => store.close() });
}

function readAll(store: WalStore) {
  const reader = store.reader();
  const buffer = new Uint8Array(300_000);
  const parts = [];
  for (let lsn = store.startLsn, count; (count = reader.read(lsn, buffer)); lsn += BigInt(count)) {
    parts.push(buffer.slice(0, count));
  }
  reader.close();
  return concat(parts);
}

/** Leaves segments 1 and 2 in the archive, and 3 to 5.5 staged. */
async function fill(folder: string, history = lineOf()) {
  await using store = await openStore(folder);
  store.write(at(1), slice(1, 5.5));
  await store.follow(history);
  store.release(at(3.5));
  await store.sync();
  await store.publish();
}

Deno.test("a segment is published only when all of it is released and synced", async () => {
  using state = stateFolder();
  await using store = await openStore(state.path);
  const archived = () => namesIn(`${state.path}/archive`);
  store.write(at(1), slice(1, 2.5));
  store.release(at(2.25));
  await store.publish();
  assert.deepEqual(archived(), []);
  assert(isSame(readAll(store), slice(1, 2.25)));

  const synced = store.sync();
  store.write(at(2), concat([new Uint8Array(SEGMENT / 2), slice(2.5, 5.5)]));
  store.release(at(4) - 1n);
  await synced;
  await store.publish();
  assert.deepEqual(archived(), [nameOf(1, 1)]);
  await store.sync();
  await store.publish(at(2.5));
  assert.deepEqual(archived(), [nameOf(1, 1)]);
  await store.publish();
  assert.deepEqual(archived(), [nameOf(1, 1), nameOf(1, 2)]);
  assert(isSame(Deno.readFileSync(`${state.path}/archive/${nameOf(1, 2)}`), slice(2, 3)));
  assert.deepEqual(
    [store.archiveBytes, store.stagedBytes, store.stagedSegments],
    [2 * SEGMENT, 2.5 * SEGMENT, 3],
  );
  const { mode, uid } = Deno.statSync(`${state.path}/staged`);
  assert.deepEqual([mode! & 0o777, uid], [0o700, Deno.uid()]);

  store.prune(at(2.75));
  assert.deepEqual([archived(), store.startLsn], [[nameOf(1, 2)], at(2)]);
  store.prune(at(7));
  assert.deepEqual([archived(), store.startLsn], [[], at(3)]);
  assert.throws(() => store.write(at(6), slice(6, 7)), /gap/);
  assert.throws(() => store.release(at(6)), /before it was written/);
});

Deno.test("what lies past the cursor is thrown away, with its timeline", async () => {
  using state = stateFolder();
  await fill(state.path, lineOf([2, at(4.75)]));
  await using store = await openStore(state.path, { writtenLsn: at(4.5), releasedLsn: at(3) });
  assert.deepEqual(namesIn(`${state.path}/archive`), [nameOf(1, 1), nameOf(1, 2)]);
  assert.equal(namesIn(`${state.path}/staged`).length, 2);
  store.write(at(4.5), slice(7, 7.25));
  store.release(at(4.75));
  assert(isSame(readAll(store), concat([slice(1, 4.5), slice(7, 7.25)])));
});

Deno.test("a stop keeps released WAL from the walsender and from the archive", async () => {
  using state = stateFolder();
  await using store = await openStore(state.path);
  store.write(at(1), slice(1, 4));
  await store.sync();
  store.stopAt(at(2.5));
  store.release(at(3.5));
  await store.publish();
  assert.deepEqual([store.sendableLsn, store.publishedLsn, store.isStopped], [
    at(2.5),
    at(2),
    true,
  ]);
  store.stopAt(undefined);
  await store.publish();
  assert.deepEqual([store.sendableLsn, store.publishedLsn], [at(3.5), at(3)]);
});

Deno.test("the segment of a fork is kept from restore_command, even once published", async () => {
  using state = stateFolder();
  await fill(state.path);
  await using store = await openStore(state.path, { writtenLsn: at(5.5), releasedLsn: at(5) });
  const file = new TextEncoder().encode("1\t0/280000\twhy\n3\t0/400000\twhy\n");
  await store.follow({ ...lineOf([3, at(2.5)], [4, at(4)]), files: new Map([[4, file]]) });
  await store.publish();
  assert.deepEqual(namesIn(`${state.path}/archive`), [
    ...[nameOf(1, 1), "00000002.history", "00000003.history", `${nameOf(3, 2)}.fork`],
    ...[nameOf(3, 3), "00000004.history", nameOf(4, 4)],
  ]);
  assert.deepEqual(Deno.readFileSync(`${state.path}/archive/00000004.history`), file);
  assert.match(Deno.readTextFileSync(`${state.path}/archive/00000003.history`), /^1\t0\/280000$/m);
  assert(isSame(readAll(store), slice(1, 5)));
});

Deno.test("a store that contradicts its cursor is refused", async () => {
  using state = stateFolder();
  await fill(state.path);
  const reopen = (written: number, released: number) =>
    openStore(state.path, { writtenLsn: at(written), releasedLsn: at(released) });
  await refuses(reopen(5.5, 2.5), "STATE_INVALID", /end by 0\/280000.*ends at 0\/300000/);
  await refuses(reopen(5.75, 3), "STATE_INVALID", /expected 786432 bytes, found 524288/);
  Deno.removeSync(`${state.path}/staged/${nameOf(0, 4)}`);
  await refuses(reopen(5.5, 5.5), "STATE_INVALID", /expected a segment, found none/);
});

Deno.test("renames and removals that a power cut kept out of order are put right", async () => {
  using state = stateFolder();
  await fill(state.path);
  Deno.renameSync(`${state.path}/staged/${nameOf(0, 4)}`, `${state.path}/archive/${nameOf(1, 4)}`);
  Deno.removeSync(`${state.path}/archive/${nameOf(1, 2)}`);
  await using store = await openStore(state.path, { writtenLsn: at(5.5), releasedLsn: at(5.5) });
  assert.deepEqual(namesIn(`${state.path}/archive`), [nameOf(1, 3), nameOf(1, 4)]);
  assert(isSame(readAll(store), slice(3, 5.5)));
});

Deno.test("sync covers every new file and name, and a failed one is never forgotten", async () => {
  using state = stateFolder();
  await using store = await openStore(state.path);
  const original = { ...disk };
  const synced: string[] = [];
  let fault: Error | undefined;
  const note = (path: string) => {
    synced.push(path.slice(-6));
    return fault ? Promise.reject(fault) : Promise.resolve();
  };
  disk.open = (path, options) => ({ ...original.open(path, options), sync: () => note(path) });
  disk.syncFolder = note;
  try {
    for (const [from, to] of [[1, 2.5], [2.5, 3], [3, 3.5]]) {
      store.write(at(from), slice(from, to));
      await store.sync();
    }
    assert.deepEqual(synced, ["000001", "000002", "staged", "000002", "000003", "staged"]);
    store.write(at(3.5), slice(3.5, 4));
    fault = new Error("injected");
    await assert.rejects(store.sync(), /injected/);
    fault = undefined;
    await assert.rejects(store.sync(), /injected/);
  } finally {
    Object.assign(disk, original);
  }
});
