// `walsieve classify`: what a run of WAL is made of.

import type { KeepOptions } from "../catalog/data_catalogs.ts";
import type { Mirror } from "../catalog/mirror.ts";
import type { Boundary } from "../classify/boundaries.ts";
import { CLASS_NAMES, type ClassifiedBatch, Route } from "../classify/classified_batch.ts";
import { keepOptionsOf } from "../classify/kept_files.ts";
import { warnOfEarlyEnd } from "../decode/coverage.ts";
import type { Lsn } from "../wal/lsn.ts";
import { RecordReader } from "../wal/record.ts";
import { type RangeLimits, RecordRange } from "../wal/record_range.ts";
import { recordTypeName, rmgrName } from "../wal/rmgr.ts";
import type { Run } from "../run/stage.ts";
import { FileSource } from "../sources/file_source.ts";
import { type InputOptions, planInput, runOverFiles, type WalRange } from "./input.ts";
import { RelationNames } from "./relation_names.ts";

export type Grouping = "class" | "rmgr" | "record" | "relation";

export interface ClassifyJob extends InputOptions, KeepOptions, RangeLimits {
  by: Grouping;
  /** Give only this many groups, and the sum of the others. */
  top?: number;
  catalog?: Mirror;
  keepToast?: boolean;
  database?: string | number;
  onBoundary?: (boundary: Boundary) => void;
}

export interface Counts {
  records: number;
  bytes: number;
  /** How much of `bytes` is page images. */
  image_bytes: number;
  kept: number;
  kept_bytes: number;
}

export interface Group extends Counts {
  readonly name: string;
}

export interface Report {
  /** The WAL that is counted. Undefined if the input has none in the range. */
  readonly range?: WalRange;
  readonly total: Counts;
  /** Largest first. */
  readonly groups: readonly Group[];
  /** The groups beyond the top, if there are any. */
  readonly others?: Counts & { readonly groups: number };
  /** Whether the followed database was found, if one was asked for. */
  readonly isFollowing: boolean;
}

const NO_RELATION = "(no relation)";

export async function classify(job: ClassifyJob): Promise<Report> {
  const { by, catalog, database, keepToast, endLsn, onWarning } = job;
  const names = new RelationNames();
  const limits = new RecordRange(job);
  const tally = new DatedTally(job.onBoundary);
  const record = new RecordReader();
  let isKnown = mayHave(catalog, database);
  const stopLsn = endLsn === undefined ? undefined : endLsn + 1n;
  const source = new FileSource(await planInput(job, catalog), { ...job, stopLsn });
  const { run, range: read } = await runOverFiles({
    source,
    mirrors: catalog ? [catalog] : [],
    onWarning,
    needs: { database, kept: { keepToast, ...keepOptionsOf(job) }, toleratesLoss: true },
    open: (run) => by === "relation" && nameFiles(run, names),
    visit(batch, ...part) {
      isKnown ||= batch.boundaries.length > 0;
      const [from, to] = limits.clip(...part);
      if (from >= to) return;
      const boundaries = batch.boundaries.filter(({ lsn }) => lsn >= from && lsn < to).reverse();
      const [first, end] = limits.indexes(batch, from, to);
      record.load(batch);
      tally.begin(from);
      for (let index = first; index < end; index++) {
        const key = keyOf(by, record.read(index), batch, names);
        count(entryOf(tally.undated, key), record, batch.routes[index] & Route.shadow);
        const isInRange = limits.isTimed ? limits.date(record) : undefined;
        if (isInRange === undefined) continue;
        const { endLsn } = record;
        while (boundaries.length > 0 && boundaries.at(-1)!.lsn < endLsn) {
          tally.boundaries.push(boundaries.pop()!);
        }
        tally.date(isInRange, endLsn);
      }
      while (boundaries.length > 0) tally.boundaries.push(boundaries.pop()!);
      tally.readLsn = to;
      if (!limits.isTimed) tally.date(true, to);
    },
  });
  tally.date(limits.hasUndatedEnd, tally.readLsn);
  warnOfEarlyEnd(source.reader.end?.lsn ?? run.readLsn, endLsn, onWarning);
  for (const warning of limits.timesNotReached()) onWarning?.(warning);
  const { classifier } = run;
  const range = read && tally.range && { major: read.major, ...tally.range };
  const nameOf = (key: number | string): string => {
    if (typeof key === "string") return names.final(key, classifier.mirrors);
    if (by === "class") return CLASS_NAMES[key];
    const type = by === "record" ? `/${recordTypeName(read!.major, key >> 8, key & 0xff)}` : "";
    return rmgrName(key >> 8) + type;
  };
  const isFollowing = classifier.isFollowing && (isKnown || mayHave(catalog, database));
  const { total, groups } = summarize(tally.counts, nameOf);
  return { range, isFollowing, total, ...cutToTop(groups, job.top) };
}

/** Holds counts and boundaries back until it is known whether their time is in the range. */
class DatedTally {
  readonly counts = new Map<number | string, Counts>();
  readonly undated = new Map<number | string, Counts>();
  readonly boundaries: Boundary[] = [];
  /** The WAL that `counts` covers. */
  range: { startLsn: Lsn; endLsn: Lsn } | undefined;
  /** Where the WAL that has been visited ends. */
  readLsn: Lsn = 0n;
  /** Where the undated WAL starts. */
  #undatedLsn: Lsn | undefined;
  readonly #onBoundary: ClassifyJob["onBoundary"];

  constructor(onBoundary: ClassifyJob["onBoundary"]) {
    this.#onBoundary = onBoundary;
  }

  begin(lsn: Lsn): void {
    this.#undatedLsn ??= lsn;
  }

  /** Keeps or drops all that is held back, which ends at `endLsn`. */
  date(isInRange: boolean, endLsn: Lsn): void {
    const startLsn = this.#undatedLsn;
    if (isInRange && startLsn !== undefined && startLsn < endLsn) {
      this.range = { startLsn: this.range?.startLsn ?? startLsn, endLsn };
      for (const [key, counts] of this.undated) add(entryOf(this.counts, key), counts);
      for (const boundary of this.boundaries) this.#onBoundary?.(boundary);
    }
    this.#undatedLsn = endLsn;
    this.undated.clear();
    this.boundaries.length = 0;
  }
}

function nameFiles(run: Run, names: RelationNames): void {
  const mirrors = (): readonly Mirror[] => run.classifier.mirrors;
  const needs = { onFile: names.note.bind(names, mirrors) };
  run.add({ needs, prepare: () => ({}) });
}

/** The group of a record. A numeric key is turned into a name only once, at the end of the run. */
function keyOf(
  by: Grouping,
  record: RecordReader,
  { classes }: ClassifiedBatch,
  names: RelationNames,
): number | string {
  if (by === "relation") return record.blockCount > 0 ? names.at(record.index) : NO_RELATION;
  if (by === "class") return classes[record.index];
  return record.rmid << 8 | (by === "record" ? record.info & 0xf0 : 0);
}

/** False if the catalog lacks this OID. The classifier accepts any, since the WAL may create it. */
function mayHave(catalog: Mirror | undefined, database: string | number | undefined): boolean {
  return !catalog || typeof database !== "number" ||
    catalog.view(0).databases().some(({ oid }) => oid === database);
}

function entryOf<Key>(counts: Map<Key, Counts>, key: Key): Counts {
  let entry = counts.get(key);
  if (!entry) counts.set(key, entry = noCounts());
  return entry;
}

function noCounts(): Counts {
  return { records: 0, bytes: 0, image_bytes: 0, kept: 0, kept_bytes: 0 };
}

function count(counts: Counts, record: RecordReader, kept: number): void {
  counts.records++;
  counts.bytes += record.totalBytes;
  counts.kept += kept;
  counts.kept_bytes += kept * record.totalBytes;
  for (let i = 0; i < record.blockCount; i++) counts.image_bytes += record.blocks[i].imageBytes;
}

function add(sum: Counts, counts: Counts): void {
  sum.records += counts.records;
  sum.bytes += counts.bytes;
  sum.image_bytes += counts.image_bytes;
  sum.kept += counts.kept;
  sum.kept_bytes += counts.kept_bytes;
}

/** Merges keys that share a name, such as a table's files before and after a rewrite. */
function summarize<Key>(
  counts: Map<Key, Counts>,
  nameOf: (key: Key) => string,
): Pick<Report, "total" | "groups"> {
  const byName = new Map<string, Counts>();
  const total = noCounts();
  for (const [key, entry] of counts) {
    add(total, entry);
    add(entryOf(byName, nameOf(key)), entry);
  }
  const groups = Array.from(byName, ([name, entry]) => ({ name, ...entry }));
  return { total, groups: groups.sort((a, b) => b.bytes - a.bytes) };
}

function cutToTop(groups: readonly Group[], top = Infinity): Pick<Report, "groups" | "others"> {
  if (groups.length <= top) return { groups };
  const others = { groups: groups.length - top, ...noCounts() };
  for (const group of groups.slice(top)) add(others, group);
  return { groups: groups.slice(0, top), others };
}
