// What the classifier has decided about the records of the current batch.

import type { TableShape } from "../catalog/shape.ts";
import type { RelationFile } from "../catalog/storage.ts";
import type { Locator } from "../wal/record.ts";

/** `ClassifiedBatch` explains most members. The arrays by record are reused, and longer than a batch. */
export class Verdicts {
  classes = new Uint8Array();
  routes = new Uint8Array();
  notes = new Uint8Array();
  shapes: (TableShape | undefined)[] = [];
  /** The file of each record that was read and routed to the decoder. */
  files: (RelationFile | undefined)[] = [];
  distinctRows: number[] = [];
  isLogical = true;
  truncated = new Map<number, (TableShape | undefined)[]>();
  /** The database of each of those records. */
  readonly truncatedIn = new Map<number, number>();
  emptiedIndexes: Map<number, Locator[]> | undefined;

  /** @param hasShapes Whether any database is to be followed. */
  constructor(private readonly hasShapes: boolean) {}

  /** Makes room for the next batch. The caller must then set each record's class and route. */
  begin(count: number, isLogical: boolean): void {
    if (this.classes.length < count) {
      this.classes = new Uint8Array(count * 2);
      this.routes = new Uint8Array(count * 2);
      this.notes = new Uint8Array(count * 2);
      if (this.hasShapes) {
        this.files = new Array(count * 2).fill(undefined);
        this.shapes = new Array(count * 2).fill(undefined);
      }
    }
    this.isLogical = isLogical;
    if (this.truncated.size > 0) this.truncated = new Map();
    this.truncatedIn.clear();
    this.distinctRows = [];
    this.emptiedIndexes = undefined;
    this.notes.fill(0, 0, count);
    this.shapes.fill(undefined, 0, count);
  }
}
