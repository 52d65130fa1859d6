// The command, with the faults that FAULTS names. Some of them wait for the WAL at FAULT_LSN.

import { disk } from "../../src/fs/disk.ts";
import type { Progress } from "../../src/run/cursor.ts";
import { ShadowStage } from "../../src/destinations/shadow/stage.ts";
import { StateFolder } from "../../src/run/state_folder.ts";
import { RecordClass, Route } from "../../src/classify/classified_batch.ts";
import { pause } from "../../src/base/waiting.ts";
import { Fence } from "../../src/destinations/shadow/fence.ts";
import { Shadow } from "../../src/destinations/shadow/shadow.ts";
import { WalStore } from "../../src/destinations/shadow/wal_store.ts";
import { Pool } from "../../src/destinations/shadow/toast/pool.ts";
import { Resolver } from "../../src/toast/resolver.ts";
import { ShadowReader } from "../../src/destinations/shadow/toast/shadow_reader.ts";
import { parseLsn } from "../../src/wal/lsn.ts";
import { RecordHeader } from "../../src/wal/record_header.ts";
import { Rmgr } from "../../src/wal/rmgr.ts";

const faultLsn = parseLsn(Deno.env.get("FAULT_LSN")!)!;
const GENERIC_RMGR = 20;
const stages: ShadowStage[] = [];

const FAULTS = {
  /** Before any read, the shadow is given all that the fence allows, and replays it. */
  "eager shadow"() {
    const { pass } = Resolver.prototype;
    Resolver.prototype.pass = async function (decoder, batches, outlet) {
      for (const batch of batches) {
        if (batch.isFirst && decoder.committing!.hasPointers) {
          await outlet.checkpointBefore(batch.transaction.commitLsn);
          await replay();
        }
        await pass.call(this, decoder, [batch], outlet);
      }
    };
  },

  /** No session is left over from an earlier query. */
  "late login"() {
    const { run } = Pool.prototype;
    Pool.prototype.run = async function (pastLsn, work) {
      // The check of the shadow's files comes at no particular time, so it is left out.
      if (!isReading) return new Promise(() => {});
      await replay();
      return run.bind(this)(pastLsn, work);
    };
    const { read } = ShadowReader.prototype;
    let isReading = false;
    ShadowReader.prototype.read = function (pointer, floorLsn) {
      isReading = true;
      return read.call(this, pointer, floorLsn);
    };
  },

  "no fence"() {
    Fence.prototype.limit = (_doneLsn, writtenLsn) => writtenLsn;
    Fence.prototype.noteSaved = () => {};
  },

  /** Reminders come after two seconds. */
  "fast clock"() {
    const now = performance.now.bind(performance);
    performance.now = () => now() * 5;
  },

  "slow replay": () => delayCommits(0),
  "slow second life": () => delayCommits(1),

  /** A record on TOAST storage is made to look like one that an extension wrote. */
  "strange record"() {
    const { take } = Fence.prototype;
    Fence.prototype.take = function (batch) {
      const { classes, routes, data, offsets } = batch;
      const index = routes.findIndex((route, at) =>
        (route & Route.shadow) !== 0 && classes[at] === RecordClass.user &&
        data[offsets[at] + RecordHeader.rmid] === Rmgr.heap
      );
      if (index >= 0) data[offsets[index] + RecordHeader.rmid] = GENERIC_RMGR;
      take.call(this, batch);
    };
  },

  "kill before the cursor"() {
    onSave(reclaimsSinceFault, () => disk.syncFolder = disk.rename = die, () => {});
  },

  "kill after the cursor"() {
    onSave(reclaimsSinceFault, () => {}, die);
  },

  "kill after the release"() {
    onPublish(() => replay().then(die));
  },

  "kill in the publication"() {
    const { rename } = disk;
    let renames = 0;
    onPublish(() => {
      disk.rename = (from, to) =>
        to.includes("/archive/") && ++renames === 2 ? die() : rename(from, to);
    });
  },

  /** At the first cursor that gives the shadow more than is done. */
  "kill when ahead"() {
    onSave(({ doneLsn, outputs }) => outputs.shadow!.releasedLsn > doneLsn, () => {}, die);
  },

  /** The shadow's files are copied and the cursor says so, but none of its WAL is released. */
  "kill after the copy"() {
    Fence.prototype.limit = () => 0n;
    onSave(({ outputs }) => outputs.shadow !== undefined, () => {}, die);
  },
};

export type Fault = keyof typeof FAULTS;

function die(): never {
  Deno.kill(Deno.pid, "SIGKILL");
  throw new Error("SIGKILL was survived");
}

function reclaimsSinceFault({ outputs }: Progress) {
  return outputs.toast!.reclaimLsn > faultLsn;
}

async function replay() {
  const { shadow } = stages.at(-1)!;
  while (shadow!.replayedLsn < shadow!.store.releasedLsn) await pause(10);
}

/** From its nth start on, the shadow opens as early as it can and then replays no commit. */
function delayCommits(fromLife: number) {
  const { open } = Shadow;
  let life = 0;
  Shadow.open = (options) =>
    open({
      ...options,
      settings: {
        ...options.settings,
        get recovery_min_apply_delay() {
          return life++ < fromLife ? "0" : "1h";
        },
      },
    });
}

function onSave(isDue: (progress: Progress) => boolean, before: () => void, after: () => void) {
  const { save } = StateFolder.prototype;
  StateFolder.prototype.save = async function (cursor) {
    const strikes = cursor.progress?.outputs.toast && isDue(cursor.progress);
    if (strikes) before();
    await save.call(this, cursor);
    if (strikes) after();
  };
}

/** Puts publication off until the fault's LSN is released, so that several segments are due at once. */
function onPublish(before: () => unknown) {
  const { publish } = WalStore.prototype;
  WalStore.prototype.publish = async function (limitLsn) {
    if (this.releasedLsn < faultLsn) return;
    await before();
    await publish.call(this, limitLsn);
  };
}

const { open } = ShadowStage.prototype;
ShadowStage.prototype.open = function () {
  stages.push(this);
  return open.call(this);
};
for (const name of Deno.env.get("FAULTS")!.split(",")) FAULTS[name as Fault]();

await import("../../cli/main.ts");
