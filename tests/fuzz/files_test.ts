// One small case for each check on a file whose checksums are right and whose content is not.

import assert from "node:assert/strict";
import { framed } from "../../src/fs/frame_file.ts";
import { packRow } from "../../src/catalog/row_page.ts";
import { readCursor } from "../../src/run/cursor.ts";
import { SAVED_LOAD } from "../../src/run/saved_changes.ts";
import { StateFolder } from "../../src/run/state_folder.ts";
import { readStatus } from "../../src/commands/status.ts";
import { readSnapshot } from "../../src/seed/snapshot.ts";
import { readStoredLimits } from "../../src/destinations/shadow/configuration.ts";
import { StagedManifests } from "../../src/destinations/shadow/staged_manifests.ts";
import { parseTarHeader } from "../../src/pg/tar.ts";
import { concat } from "../../src/base/bytes.ts";
import { segmentName } from "../../src/wal/segment_name.ts";
import { MEGABYTE, Scratch } from "../support/fixtures.ts";
import { faultOf, runFilter } from "../support/sieve.ts";
import { kept, WalBuilder, words } from "../support/wal_builder.ts";
import { splitSegments } from "../support/wal_format.ts";
import { SNAPSHOT } from "./corpus.ts";
import { tarHeader } from "./tar_header.ts";

const encode = (text: string) => new TextEncoder().encode(text);
const json = (value: unknown) => encode(JSON.stringify(value));
const segmentBytes = MEGABYTE;
const { wal } = new WalBuilder().add(kept(40)).switch();

function frameFile(name: string, ...frames: Uint8Array[]) {
  return concat([...framed({ ...SNAPSHOT.format, name: `walsieve ${name}` }, frames)]);
}

Deno.test("a snapshot of the wrong shape is refused as it is loaded", () => {
  using scratch = new Scratch();
  const [head, _databases, ...rest] = SNAPSHOT.frames;
  const refuses = (frames: Uint8Array[], message: RegExp) => {
    const folder = scratch.folder({ snapshot: frameFile("snapshot", ...frames) });
    assert.throws(() => readSnapshot(`${folder}/snapshot`), { code: "CATALOG_INVALID", message });
  };
  const saved = JSON.parse(new TextDecoder().decode(head));
  refuses([json({ ...saved, segmentBytes: 0 })], /\$\.segmentBytes: .*received 0/);
  refuses([json({ ...saved, lsn: "-1" })], /\$\.lsn: .*received "-1"/);
  refuses(
    [json({ ...saved, activity: [[7, {}]] })],
    /\$\.activity\.0\.1\.catalogLocks: /,
  );
  const short = packRow(1, [0, 0, 5, 0], Uint8Array.of(1, 0, 0, 0, 24, 0, 5, 0, 0, 0));
  refuses([head, words(0, short.length, ...short), ...rest], /rows do not add up/);
});

Deno.test("a cursor of the wrong shape is refused as it is read", () => {
  using scratch = new Scratch();
  const read = (cursor: unknown) =>
    readCursor(`${scratch.folder({ cursor: frameFile("cursor", json(cursor)) })}/cursor`);
  const points = [{ lsn: "0/8", safeLsn: "0/8", serial: 0 }];
  const progress = { database: "d", doneLsn: "0/10", stretches: [], points, outputs: {} };
  const cursor = { command: "stream", fixed: {}, source: "", systemId: "7", progress };
  assert.equal(read(cursor).progress?.doneLsn, 16n);
  for (
    const [wrong, message] of [
      [null, /Expected Object/],
      [{ ...cursor, systemId: undefined }, /\$\.systemId: /],
      [{ ...cursor, progress: { ...progress, points: [] } }, /\$\.progress\.points: /],
    ] as const
  ) assert.throws(() => read(wrong), { code: "STATE_INVALID", message });
  const loading = read({ ...cursor, progress: { ...progress, outputs: { load: {} } } });
  const message = /load is malformed \(\$\.whole: /;
  assert.throws(() => SAVED_LOAD.in(loading.progress), { code: "STATE_INVALID", message });
});

Deno.test("the state of a filter must hold a mirror", async () => {
  using scratch = new Scratch();
  const head = { openLsn: "0", unpublishedLsn: "0", timeline: 1, keepToast: false, mirrorCount: 0 };
  const stateDir = scratch.folder({ state: frameFile("filter state", json(head)) });
  const run = runFilter([scratch.folder(splitSegments(wal))], { stateDir, outDir: scratch.path() });
  assert.match((await faultOf(run, "STATE_INVALID")).message, /mirrorCount/);
});

Deno.test("a status file of the wrong shape is ignored", async () => {
  using scratch = new Scratch();
  const state = await StateFolder.open(scratch.path());
  try {
    const status = { command: "stream", phase: "running", source_lsn: "0/9", read_lsn: "0/2" };
    Deno.writeFileSync(`${state.path}/status`, json(status));
    assert.equal((await readStatus(state.path)).read_lsn, "0/2");
    Deno.writeFileSync(`${state.path}/status`, json({ ...status, read_lsn: "soon" }));
    assert.match((await faultOf(readStatus(state.path), "STATE_INVALID")).message, /found none/);
  } finally {
    state.close();
  }
});

Deno.test("the shadow's stored limits must be counts", () => {
  using scratch = new Scratch();
  const odd = { toString: 0 };
  for (
    const stored of [
      { format_version: odd },
      ...[odd, -1].map((max_connections) => ({ format_version: 1, max_connections })),
    ]
  ) {
    const folder = scratch.folder({ "config/limits.json": json(stored) });
    assert.throws(() => readStoredLimits(folder), {
      code: "STATE_INVALID",
      message: /\$\.(format_version|max_connections): /,
    });
  }
});

Deno.test("a staged manifest that names a record of another segment is made again", async () => {
  using scratch = new Scratch();
  const name = `staged/${segmentName(0, 0x300000n, segmentBytes)}`;
  const folder = scratch.folder({ [name]: wal });
  const recovered = async () => {
    const manifests = new StagedManifests(folder, { major: 17, systemId: 77n, segmentBytes });
    await manifests.recover(0x400000n);
    return Deno.readTextFileSync(`${folder}/${name}.json`);
  };
  const right = await recovered();
  for (const last_reclaim_lsn of ["1/0", { toString: 0 }]) {
    Deno.writeFileSync(`${folder}/${name}.json`, json({ ...JSON.parse(right), last_reclaim_lsn }));
    assert.equal(await recovered(), right);
  }
});

Deno.test("a tar header's size must be octal to its end", () => {
  const sizeOf = (text: string) =>
    parseTarHeader(tarHeader({ name: encode("f"), size: encode(text), type: encode("0") }))!.size;
  assert.equal(sizeOf("00000000100 "), 64);
  assert.throws(() => sizeOf("00000000190 "), { code: "SOURCE_PROTOCOL" });
});
