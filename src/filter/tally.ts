import { CLASS_NAMES, type ClassifiedBatch, Note, Route } from "./verdicts.ts";
import { wordsOf } from "../wal/bytes.ts";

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

  add({ data, offsets, classes, routes, notes }: ClassifiedBatch, from: number, to: number): void {
    const words = wordsOf(data);
    // Records come in runs of one class and fate, and a run is summed in registers.
    for (let index = from; index < to;) {
      const first = index;
      const recordClass = classes[index];
      const route = routes[index];
      const note = notes[index];
      let bytes = 0;
      do bytes = bytes + words[offsets[index++] >> 2] | 0; while (
        index < to && classes[index] === recordClass && routes[index] === route &&
        notes[index] === note
      );
      const slot = recordClass * 2 + (route & Route.shadow);
      this.#records[slot] += index - first;
      this.#bytes[slot] += bytes;
      this.#notes[note] += index - first;
    }
  }

  stats(seededFiles: number): Stats {
    const sum = (values: Float64Array, counts: (slot: number) => unknown): number =>
      values.reduce((total, value, slot) => counts(slot) ? total + value : total, 0);
    const noted = (note: number): number => sum(this.#notes, (notes) => notes & note);
    const classes = CLASS_NAMES.map((name, index) => [name, {
      records: sum(this.#records, (slot) => slot >> 1 === index),
      bytes: sum(this.#bytes, (slot) => slot >> 1 === index),
      kept: this.#records[index * 2 + 1],
      kept_bytes: this.#bytes[index * 2 + 1],
    }]);
    return {
      records: sum(this.#records, () => true),
      kept: sum(this.#records, (slot) => slot & 1),
      dropped: sum(this.#records, (slot) => !(slot & 1)),
      kept_bytes: sum(this.#bytes, (slot) => slot & 1),
      dropped_bytes: sum(this.#bytes, (slot) => !(slot & 1)),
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
