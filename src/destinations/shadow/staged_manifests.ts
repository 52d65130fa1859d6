// A manifest beside each whole segment that is staged behind a fence. It has the segment's checksum,
// and its last reclaiming record, which the cursor must have passed before the segment is published.

import { disk } from "../../fs/disk.ts";
import { INTEGER, LSN_TEXT, parseJson, v } from "../../base/json.ts";
import { namesIn } from "../../fs/files.ts";
import { publishFile, removeLeftovers } from "../../fs/pending_file.ts";
import { readInput } from "../../archive/read_input.ts";
import { readStart } from "../../archive/read_start.ts";
import { WalsieveError } from "../../base/errors.ts";
import { Effect, effectOf } from "../../classify/reclaim.ts";
import { crc32c, useNativeCrc } from "../../wal/crc32c.ts";
import { formatLsn, type Lsn, parseLsn } from "../../wal/lsn.ts";
import type { ClusterInfo } from "../../wal/page.ts";
import { RecordReader } from "../../wal/record.ts";
import { parseSegmentName, segmentName, segmentStart } from "../../wal/segment_name.ts";
import { Walker } from "../../wal/walker.ts";
import { inspect } from "./ownership.ts";
import { damaged } from "./segment_folders.ts";
import { MAX_STORED_JSON_BYTES } from "./stored_json.ts";
import type { WalStore } from "./wal_store.ts";

const MANIFEST = v.object({
  format_version: v.literal(1),
  start_lsn: LSN_TEXT,
  crc32c: INTEGER,
  last_reclaim_lsn: LSN_TEXT,
});

export class StagedManifests {
  readonly #staged: string;
  readonly #segmentBytes: number;
  /** The last reclaiming record of each unpublished segment, by the segment's start. */
  readonly #lastReclaims = new Map<Lsn, Lsn>();
  /** The segments that have a manifest, in order. */
  #written: Lsn[] = [];

  constructor(folder: string, { segmentBytes }: ClusterInfo) {
    this.#staged = `${folder}/staged`;
    this.#segmentBytes = segmentBytes;
  }

  noteReclaim(lsn: Lsn): void {
    this.#lastReclaims.set(segmentStart(lsn, this.#segmentBytes), lsn);
  }

  /** Checks each segment that a killed run had yet to publish, and mends its manifest if need be. */
  async recover(releasedLsn: Lsn): Promise<void> {
    if (!inspect(this.#staged)) return;
    removeLeftovers(this.#staged);
    const names = namesIn(this.#staged);
    for (const name of names.filter((name) => /^[0-9A-F]{24}/.test(name))) {
      const { lsn } = parseSegmentName(name, this.#segmentBytes);
      const isDue = lsn + BigInt(this.#segmentBytes) <= releasedLsn &&
        names.includes(name.slice(0, 24));
      const isManifest = name.length > 24;
      if (isManifest && !isDue) disk.remove(`${this.#staged}/${name}`);
      if (isManifest || !isDue) continue;
      if (await this.#validate(lsn)) this.#written.push(lsn);
      else await this.#rebuild(lsn);
    }
  }

  /** Gives a manifest to each whole segment before `lsn` that lacks one. */
  async write({ publishedLsn }: WalStore, lsn: Lsn): Promise<void> {
    const size = BigInt(this.#segmentBytes);
    const first = this.#writtenEnd ?? publishedLsn;
    for (let next = first; next + size <= lsn; next += size) await this.#publish(next);
  }

  /** Where publishing must stop, for a durable cursor that says `doneLsn`. */
  safeLsn(doneLsn: Lsn): Lsn {
    const unsafe = this.#written.find((lsn) => (this.#lastReclaims.get(lsn) ?? 0n) > doneLsn);
    return unsafe ?? this.#writtenEnd ?? 0n;
  }

  forgetPublished({ publishedLsn }: WalStore): void {
    for (const lsn of this.#written) {
      if (lsn < publishedLsn) disk.remove(`${this.#pathOf(lsn)}.json`);
    }
    this.#written = this.#written.filter((lsn) => lsn >= publishedLsn);
    for (const lsn of this.#lastReclaims.keys()) {
      if (lsn < publishedLsn) this.#lastReclaims.delete(lsn);
    }
  }

  /** The end of the last segment that has a manifest. */
  get #writtenEnd(): Lsn | undefined {
    const last = this.#written.at(-1);
    return last === undefined ? undefined : last + BigInt(this.#segmentBytes);
  }

  async #publish(lsn: Lsn): Promise<void> {
    const manifest: v.InferOutput<typeof MANIFEST> = {
      format_version: 1,
      start_lsn: formatLsn(lsn),
      crc32c: await this.#checksum(lsn),
      last_reclaim_lsn: formatLsn(this.#lastReclaims.get(lsn) ?? 0n),
    };
    const text = `${JSON.stringify(manifest)}\n`;
    await publishFile(`${this.#pathOf(lsn)}.json`, [new TextEncoder().encode(text)]);
    this.#written.push(lsn);
  }

  /** Returns whether the manifest is usable. A sound one that the segment contradicts is a fault. */
  async #validate(lsn: Lsn): Promise<boolean> {
    const path = `${this.#pathOf(lsn)}.json`;
    const manifest = inspect(path) && await readStart(path, MAX_STORED_JSON_BYTES)
      .then((bytes) => parseJson(bytes, MANIFEST)).catch(() => undefined);
    if (manifest?.start_lsn !== formatLsn(lsn)) return false;
    const lastReclaim = parseLsn(manifest.last_reclaim_lsn)!;
    // An LSN far beyond the segment would keep it from ever being published.
    if (lastReclaim !== 0n && segmentStart(lastReclaim, this.#segmentBytes) !== lsn) return false;
    if (manifest.crc32c !== await this.#checksum(lsn)) {
      throw damaged(this.#pathOf(lsn), "the checksum in its manifest", "another");
    }
    this.#lastReclaims.set(lsn, lastReclaim);
    return true;
  }

  /** Makes a manifest anew. No mirror tells catalogs from TOAST here, so their records count too. */
  async #rebuild(lsn: Lsn): Promise<void> {
    const path = this.#pathOf(lsn);
    const walker = new Walker({
      onWarning: ({ code }) => {
        if (code === "WAL_TORN_END") throw damaged(path, "whole records", "a damaged one");
      },
    });
    const record = new RecordReader();
    try {
      for await (const chunk of readInput(path)) {
        for (const batch of walker.push(chunk)) {
          record.load(batch);
          for (let index = 0; index < batch.offsets.length; index++) {
            if (effectOf(record.read(index)) === Effect.reclaims) this.noteReclaim(record.lsn);
          }
        }
      }
      Array.from(walker.finish());
    } catch (error) {
      if (!(error instanceof WalsieveError) || !error.code.startsWith("WAL_")) throw error;
      throw damaged(path, "whole records", `this: ${error.message}`);
    }
    await this.#publish(lsn);
  }

  async #checksum(lsn: Lsn): Promise<number> {
    await useNativeCrc();
    let crc = 0;
    for await (const chunk of readInput(this.#pathOf(lsn))) crc = crc32c(chunk, crc);
    return crc;
  }

  #pathOf(lsn: Lsn): string {
    return `${this.#staged}/${segmentName(0, lsn, this.#segmentBytes)}`;
  }
}
