// Damaged records of transactions and rows, through the stage of `walsieve transactions`. Whatever
// they say, each byte must end up in exactly one account.

import assert from "node:assert/strict";
import { Classifier } from "../../../src/classify/classifier.ts";
import { CommitStage } from "../../../src/recover/transactions/commit_stage.ts";
import { commitJson, CommitTable } from "../../../src/recover/transactions/listing.ts";
import { totalBytesOf } from "../../../src/wal/record_header.ts";
import { RecordRange } from "../../../src/wal/record_range.ts";
import { Rmgr } from "../../../src/wal/rmgr.ts";
import { words } from "../../support/wal_builder.ts";
import { freshMirror, WAL } from "../corpus.ts";
import type { Prepare } from "../harness.ts";
import { attempt, outcomeOf } from "../outcome.ts";
import { assembled, batchesOf, layOut, mutatedRecord, pickerByKind } from "../records.ts";
import { FREE_SAMPLES, SAMPLES } from "../replay.ts";

function listCommits(wal: Uint8Array) {
  const mirror = freshMirror();
  const table = new CommitTable();
  const run = { mirror, classifier: undefined as unknown as Classifier };
  const stage = new CommitStage(run, {
    database: mirror.database!,
    // A limit that no time reaches makes every record wait for its time.
    range: new RecordRange({ startTime: -(2n ** 63n) }),
    window: {},
    tables: undefined,
    names: { note() {}, at: () => "relation" },
    onCommit(commit) {
      assert.equal(JSON.parse(commitJson(commit)).wal_bytes, commit.bytes);
      assert.match(table.format(commit), /\n$/);
    },
  });
  run.classifier = new Classifier({ ...stage.needs, mirrors: [mirror], toleratesLoss: true });
  let bytes = 0;
  for (const batch of batchesOf(wal)) {
    stage.write(run.classifier.classify(batch));
    batch.offsets.forEach((_, index) => bytes += totalBytesOf(batch, index));
  }
  assert.equal(stage.finish().reduce((sum, account) => sum + account.bytes, 0), bytes);
}

export default (() => {
  const kinds: number[] = [Rmgr.transaction, Rmgr.heap, Rmgr.heap2, Rmgr.standby, Rmgr.xlog];
  const victims = FREE_SAMPLES.filter(({ rmid }) => kinds.includes(rmid));
  const pick = pickerByKind(victims, ({ rmid, info }) => `${rmid} ${info}`);
  const pickEnd = pickerByKind(
    victims.filter(({ rmid }) => rmid === Rmgr.transaction),
    ({ info, main }) => `${info} ${main.length > 12}`,
  );
  return (random) => {
    const victim = random.chance(70) ? pickEnd(random) : pick(random);
    const at = victims.indexOf(victim);
    const other = random.pick(victims.slice(Math.max(0, at - 10), at + 10));
    const main = victim.main.slice();
    if (main.length >= 4) main.set(words(other.xid), 4 * random.below(main.length >> 2));
    const damaged = random.pick([
      () => mutatedRecord(victim, other, random),
      () => assembled({ ...victim, main }),
      () => assembled({ ...victim, xid: random.pick([0, other.xid]) }),
    ])();
    const place = SAMPLES.indexOf(victim);
    const records = SAMPLES.slice(0, place + random.pick([30, 300]))
      .map((each) => each === victim ? damaged : each.bytes);
    return outcomeOf(attempt(() => listCommits(layOut(WAL, records))));
  };
}) satisfies Prepare;
