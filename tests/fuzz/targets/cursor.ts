// A daemon's cursor, with its checksum mended, and all that takes its parts on trust.

import assert from "node:assert/strict";
import { framed } from "../../../src/fs/frame_file.ts";
import { forkOf, timelinesBefore } from "../../../src/archive/timelines.ts";
import { type Cursor, readCursor, writeCursor } from "../../../src/run/cursor.ts";
import { LineFile } from "../../../src/destinations/lines/line_file.ts";
import { SAVED_CHUNKS, SAVED_TABLES } from "../../../src/destinations/clickhouse/saved.ts";
import { SAVED_LINES, SAVED_PIPE } from "../../../src/destinations/lines/saved.ts";
import { loadMonitors } from "../../../src/destinations/registry.ts";
import { SAVED_SHADOW } from "../../../src/destinations/shadow/saved.ts";
import { SAVED_LOAD } from "../../../src/run/saved_changes.ts";
import { RestartPoints } from "../../../src/run/restart_points.ts";
import type { StateFolder } from "../../../src/run/state_folder.ts";
import { statusOf } from "../../../src/run/status.ts";
import { WalsieveError } from "../../../src/base/errors.ts";
import { sees } from "../../../src/load/cut.ts";
import { Ledger } from "../../../src/load/ledger.ts";
import { concat } from "../../../src/base/bytes.ts";
import { segmentName } from "../../../src/wal/segment_name.ts";
import { framesOf, freshMirror } from "../corpus.ts";
import type { Prepare } from "../harness.ts";
import { mutated, mutatedJsonText, respelledJson } from "../mutate.ts";
import { attempt, HARMLESS, outcomeOf } from "../outcome.ts";

const lsn = 0x3000028n;

function cursorWith(destination: object): Cursor {
  const cuts = [{ xmin: 700, xmax: 705, running: [701], tables: [16_400], untilLsn: lsn + 8n }];
  const whole = [[16_400, "t"] as const];
  return {
    ...{
      command: "stream",
      fixed: { toast: "shadow" },
      sourceKind: "server",
      source: "",
      systemId: 2n ** 63n,
      slot: "s",
    },
    progress: {
      ...{ database: "shop", doneLsn: lsn, mark: { lsn, crc: -5 } },
      timelines: [{ timeline: 1, fromLsn: 0n }, { timeline: 2, fromLsn: 0x2000000n }],
      points: [{ lsn, safeLsn: lsn, serial: 4 }, { lsn: 8n, safeLsn: 8n, serial: 0 }],
      outputs: {
        changes: { lastCommitLsn: lsn },
        ...destination,
        load: { whole, cuts, loaded: { lsn, timeline: 2 }, copiesRows: true, isDue: false },
        shadow: { startLsn: 0n, releasedLsn: lsn, consistentLsn: lsn },
        toast: { reader: "sql", reclaimLsn: lsn },
        chunks: { store: "a1", isCreated: true, address: { origin: "", user: "", database: "" } },
      },
    },
  };
}

export default (async (folder) => {
  const mirror = freshMirror();
  const state = { saveMirror: () => Promise.resolve() } as unknown as StateFolder;
  const path = `${folder}/cursor`;
  const file = { path: `${folder}/lines`, inode: 1, size: 5, endCrc: 7 };
  const monitors = await loadMonitors();
  const samples = [];
  for (
    const cursor of [{ lines: { file, isFinal: false } }, { clickhouse: { serial: 3 } }].map(
      cursorWith,
    )
  ) {
    await writeCursor(path, cursor);
    samples.push({ cursor, ...framesOf(Deno.readFileSync(path)) });
  }

  function use(cursor: Cursor) {
    statusOf(cursor, monitors, { command: cursor.command, phase: "stopped", source_lsn: "1/0" });
    Object.entries(cursor.fixed);
    if (!cursor.progress) return;
    const { progress } = cursor;
    const { doneLsn, timelines, points } = progress;
    for (const monitor of monitors) monitor.stored?.(progress);
    for (const saved of [SAVED_CHUNKS, SAVED_TABLES, SAVED_PIPE]) saved.in(progress);
    const [shadow, load] = [SAVED_SHADOW.in(progress), SAVED_LOAD.in(progress)];
    forkOf(timelinesBefore(timelines, doneLsn), timelines);
    const { startLsn = 0n, releasedLsn = 0n } = shadow ?? {};
    for (const at of [doneLsn, points[0].lsn, startLsn, releasedLsn]) {
      assert.match(segmentName(timelines.at(-1)?.timeline ?? 1, at, 2 ** 24), /^[0-9A-F]{24}$/);
    }
    const restart = new RestartPoints(state, points);
    restart.advance(mirror, 2n ** 64n, doneLsn, () => ({ isFree: () => true, open: [] }), true);
    assert(restart.points.every(({ serial }) => Number.isInteger(serial)));
    for (const cut of new Ledger(5, () => "t", load).state(doneLsn).cuts) sees(cut, 702);
    // A damaged path could name any file, so only this folder is searched.
    const mark = SAVED_LINES.in(progress);
    if (mark && (!mark.file || `${mark.file.path}` === file.path)) {
      LineFile.resume(mark, () => {});
    }
  }

  return (random) => {
    const { cursor, format, frames: [json] } = random.pick(samples);
    const isHarmless = random.chance(5);
    const bytes = concat([
      ...framed(format, [(isHarmless ? respelledJson : mutatedJsonText)(json, random)]),
    ]);
    Deno.writeFileSync(path, isHarmless || random.chance(95) ? bytes : mutated(bytes, random));
    const read = attempt(() => readCursor(path));
    if (isHarmless) {
      assert.deepEqual(read, cursor);
    }
    if (!(read instanceof WalsieveError)) attempt(() => use(read));
    return isHarmless ? HARMLESS : outcomeOf(read);
  };
}) satisfies Prepare;
