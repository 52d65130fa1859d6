import { KernelFinder } from "../wal/kernel/kernel.ts";
import { totalBytesOf } from "../wal/record_header.ts";
import { CLASS_NAMES, type ClassifiedBatch, Note, Route } from "../classify/classified_batch.ts";

/** What became of some records. The names are those of the manifest. */
export interface Stats {
  records: number;
  kept: number;
  dropped: number;
  kept_bytes: number;
  dropped_bytes: number;
  /** By class: how many records, and how many of those were kept. */
  classes: Record<string, { records: number; bytes: number; kept: number; kept_bytes: number }>;
  guessed: number;
  relmap_updates: number;
  pg_class_writes_decoded: number;
  pg_class_writes_undecoded: number;
  pg_class_writes_oid_in_prefix: number;
  seeded_from_source: number;
}

/** Counts records by class and fate. */
export class Tally {
  /** Indexed by class * 2, plus 1 if kept. */
  readonly #records = new Float64Array(CLASS_NAMES.length * 2);
  readonly #bytes = new Float64Array(CLASS_NAMES.length * 2);
  /** Indexed by a record's whole set of notes. */
  readonly #notes = new Float64Array(256);
  readonly #kernels = new KernelFinder();

  add(batch: ClassifiedBatch, from: number, to: number): void {
    if (from >= to) return;
    const kernel = this.#kernels.find(batch);
    if (kernel) {
      kernel.loadRoutes(batch);
      const hasNotes = kernel.loops.sumRecords(from, to);
      for (let bucket = 0; bucket < this.#records.length; bucket++) {
        this.#bytes[bucket] += kernel.totals[bucket * 2];
        this.#records[bucket] += kernel.totals[bucket * 2 + 1];
      }
      if (!hasNotes) return;
    } else this.#sumRecords(batch, from, to);
    for (let index = from; index < to; index++) this.#notes[batch.notes[index]]++;
  }

  #sumRecords(batch: ClassifiedBatch, from: number, to: number): void {
    const { classes, routes } = batch;
    for (let index = from; index < to; index++) {
      const bucket = classes[index] * 2 + (routes[index] & Route.shadow);
      this.#records[bucket]++;
      this.#bytes[bucket] += totalBytesOf(batch, index);
    }
  }

  stats(seededFiles: number): Stats {
    const sum = (values: Float64Array, counts: (bucket: number) => unknown): number =>
      values.reduce((total, value, bucket) => counts(bucket) ? total + value : total, 0);
    const noted = (note: number): number => sum(this.#notes, (notes) => notes & note);
    const classes = CLASS_NAMES.map((name, index) => [name, {
      records: sum(this.#records, (bucket) => bucket >> 1 === index),
      bytes: sum(this.#bytes, (bucket) => bucket >> 1 === index),
      kept: this.#records[index * 2 + 1],
      kept_bytes: this.#bytes[index * 2 + 1],
    }]);
    return {
      records: sum(this.#records, () => true),
      kept: sum(this.#records, (bucket) => bucket & 1),
      dropped: sum(this.#records, (bucket) => !(bucket & 1)),
      kept_bytes: sum(this.#bytes, (bucket) => bucket & 1),
      dropped_bytes: sum(this.#bytes, (bucket) => !(bucket & 1)),
      classes: Object.fromEntries(classes),
      guessed: noted(Note.guessed),
      relmap_updates: noted(Note.relmapUpdate),
      pg_class_writes_decoded: noted(Note.classDecoded),
      pg_class_writes_undecoded: noted(Note.classUndecoded),
      pg_class_writes_oid_in_prefix: noted(Note.classOidInPrefix),
      seeded_from_source: seededFiles,
    };
  }
}
