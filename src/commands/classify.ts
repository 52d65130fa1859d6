// `walsieve classify`: what a run of WAL is made of.

import type { KeepOptions } from "../catalog/data_catalogs.ts";
import type { Mirror } from "../catalog/mirror.ts";
import type { Boundary } from "../classify/boundaries.ts";
import { CLASS_NAMES, type ClassifiedBatch, Route } from "../classify/classified_batch.ts";
import { keepOptionsOf } from "../classify/kept_files.ts";
import { firstRecordFrom } from "../wal/batch.ts";
import { RecordReader } from "../wal/record.ts";
import { recordTypeName, rmgrName } from "../wal/rmgr.ts";
import type { Run } from "../run/stage.ts";
import { FileSource } from "../sources/file_source.ts";
import { type InputOptions, planInput, runOverFiles, type WalRange } from "./input.ts";
import { RelationNames } from "./relation_names.ts";

export type Grouping = "class" | "rmgr" | "record" | "relation";

export interface ClassifyJob extends InputOptions, KeepOptions {
  by: Grouping;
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
  readonly range?: WalRange;
  readonly total: Counts;
  /** Largest first. */
  readonly groups: readonly Group[];
  /** Whether the followed database was found, if one was asked for. */
  readonly isFollowing: boolean;
}

const NO_RELATION = "(no relation)";

export async function classify(job: ClassifyJob): Promise<Report> {
  const { by, catalog, database, keepToast, onWarning } = job;
  const names = new RelationNames();
  const counts = new Map<number | string, Counts>();
  const record = new RecordReader();
  let isKnown = mayHave(catalog, database);
  const { run: { classifier }, range } = await runOverFiles({
    source: new FileSource(await planInput(job, catalog), job),
    mirrors: catalog ? [catalog] : [],
    onWarning,
    needs: { database, kept: { keepToast, ...keepOptionsOf(job) }, toleratesLoss: true },
    open: (run) => by === "relation" && nameFiles(run, names),
    visit(batch, from, to) {
      isKnown ||= batch.boundaries.length > 0;
      for (const boundary of batch.boundaries) {
        if (boundary.lsn >= from && boundary.lsn < to) job.onBoundary?.(boundary);
      }
      record.load(batch);
      const end = firstRecordFrom(batch, to);
      for (let index = firstRecordFrom(batch, from); index < end; index++) {
        const key = keyOf(by, record.read(index), batch, names);
        count(entryOf(counts, key), record, batch.routes[index] & Route.shadow);
      }
    },
  });
  const nameOf = (key: number | string): string => {
    if (typeof key === "string") return names.final(key, classifier.mirrors);
    if (by === "class") return CLASS_NAMES[key];
    const type = by === "record" ? `/${recordTypeName(range!.major, key >> 8, key & 0xff)}` : "";
    return rmgrName(key >> 8) + type;
  };
  const isFollowing = classifier.isFollowing && (isKnown || mayHave(catalog, database));
  return { range, isFollowing, ...summarize(counts, nameOf) };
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

/** Merges keys that share a name, such as a table's files before and after a rewrite. */
function summarize<Key>(
  counts: Map<Key, Counts>,
  nameOf: (key: Key) => string,
): Pick<Report, "total" | "groups"> {
  const byName = new Map<string, Counts>();
  const total = noCounts();
  for (const [key, entry] of counts) {
    for (const target of [total, entryOf(byName, nameOf(key))]) {
      for (const field of Object.keys(entry) as (keyof Counts)[]) target[field] += entry[field];
    }
  }
  const groups = Array.from(byName, ([name, entry]) => ({ name, ...entry }));
  return { total, groups: groups.sort((a, b) => b.bytes - a.bytes) };
}
