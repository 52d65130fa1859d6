// `walsieve classify`: what a run of WAL is made of.

import { RunReader } from "../archive/run_reader.ts";
import type { KeepOptions } from "../catalog/data_catalogs.ts";
import type { Mirror } from "../catalog/mirror.ts";
import type { Boundary } from "../classify/boundaries.ts";
import { Classifier } from "../classify/classifier.ts";
import { CLASS_NAMES, type ClassifiedBatch, Route } from "../classify/classified_batch.ts";
import { firstRecordFrom } from "../wal/batch.ts";
import { RecordReader } from "../wal/record.ts";
import { recordTypeName, rmgrName } from "../wal/rmgr.ts";
import { clip } from "../sources/clip.ts";
import { type InputOptions, planInput, type Span } from "./input.ts";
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
  readonly span?: Span;
  readonly total: Counts;
  /** Largest first. */
  readonly groups: readonly Group[];
  /** Whether the followed database was found, if one was asked for. */
  readonly isFollowing: boolean;
}

const NO_RELATION = "(no relation)";

export async function classify(job: ClassifyJob): Promise<Report> {
  const reader = new RunReader(await planInput(job, job.catalog), job);
  const names = new RelationNames();
  const mirrors = (): readonly Mirror[] => classifier.mirrors;
  const classifier = new Classifier({
    ...job,
    mirrors: job.catalog ? [job.catalog] : [],
    toleratesLoss: true,
    onFile: job.by === "relation" ? (index, file) => names.note(index, file, mirrors) : undefined,
  });
  const counts = new Map<number | string, Counts>();
  const record = new RecordReader();
  let span: Span | undefined;
  let isKnown = mayHave(job.catalog, job.database);
  try {
    for await (const whole of reader.batches()) {
      const batch = classifier.classify(whole);
      isKnown ||= batch.boundaries.length > 0;
      const [from, to] = clip(batch, reader.windowStart, reader.windowEnd);
      if (from >= to) continue;
      span = { major: batch.cluster.major, startLsn: span?.startLsn ?? from, endLsn: to };
      for (const boundary of batch.boundaries) {
        if (boundary.lsn >= from && boundary.lsn < to) job.onBoundary?.(boundary);
      }
      record.load(batch);
      const end = firstRecordFrom(batch, to);
      for (let index = firstRecordFrom(batch, from); index < end; index++) {
        const key = keyOf(job.by, record.read(index), batch, names);
        count(entryOf(counts, key), record, batch.routes[index] & Route.shadow);
      }
    }
  } catch (error) {
    throw reader.locate(error);
  }
  const nameOf = (key: number | string): string => {
    if (typeof key === "string") return names.final(key, classifier.mirrors);
    if (job.by === "class") return CLASS_NAMES[key];
    const type = job.by === "record" ? `/${recordTypeName(span!.major, key >> 8, key & 0xff)}` : "";
    return rmgrName(key >> 8) + type;
  };
  const isFollowing = classifier.isFollowing && (isKnown || mayHave(job.catalog, job.database));
  return { span, isFollowing, ...summarize(counts, nameOf) };
}

/** Numbers get their names at the end, when there are few of them. */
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

/** The classifier follows any OID, since the WAL may go on to create that database. */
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
