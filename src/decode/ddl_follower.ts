// Adds to a transaction's changes a truncate for each name that its DDL takes rows away from.

import type { TableShape } from "../catalog/shape.ts";
import type { Warning } from "../base/errors.ts";
import type { Definitions } from "../classify/definitions.ts";
import type { ClassifiedBatch } from "../classify/classified_batch.ts";
import { ByteWriter } from "../base/byte_writer.ts";
import { type BatchHead, StoredBatch } from "./change_batch.ts";
import {
  bareKeyOf,
  type DdlEffects,
  ddlEffects,
  type Departure,
  type IncompleteTable,
  keyOf,
  type NameParts,
  type Naming,
} from "./ddl_effects.ts";
import { Action, EntryCursor, TruncateFlag, writeTruncate } from "./entry.ts";
import type { DecodedEvent } from "./events.ts";
import type { Namesakes } from "./namesakes.ts";
import { labelOf } from "./row_text.ts";

export interface DdlFollowerOptions extends Pick<NameParts, "namesRoots"> {
  readonly selects: (table: TableShape) => boolean;
  /** Set for a consumer that goes by a table's name alone, without the schema. */
  readonly namesakes?: Namesakes;
  /** Is told before the first batch of the transaction that causes it. */
  readonly onIncomplete?: (table: IncompleteTable) => void;
}

export class DdlFollower {
  readonly #options: DdlFollowerOptions;
  readonly #naming: Naming;

  constructor(options: DdlFollowerOptions) {
    this.#options = options;
    const { selects, namesakes, namesRoots } = options;
    this.#naming = { selects, namesRoots, omitsSchemas: namesakes !== undefined };
  }

  /** Adds the truncates to the events that were decoded from one batch of WAL. */
  follow(wal: ClassifiedBatch, events: Generator<DecodedEvent>): Generator<DecodedEvent> {
    const isPlain = !wal.definitions && !this.#options.namesakes?.hasYounger;
    return isPlain ? events : this.#follow(events);
  }

  *#follow(events: Iterable<DecodedEvent>): Generator<DecodedEvent> {
    let splicer: TruncateSplicer | undefined;
    for (const event of events) {
      if (event.kind === "schema") {
        this.#options.namesakes?.commit(event.transaction.commitLsn, event.definitions);
        yield event;
        continue;
      }
      if (event.isFirst) splicer = this.#begin(event);
      yield splicer?.splice(event) ?? event;
    }
  }

  #begin(batch: StoredBatch): TruncateSplicer | undefined {
    const { namesakes, onIncomplete } = this.#options;
    const { definitions, skipped } = batch.commit ?? {};
    const effects = definitions && this.#effectsOf(batch, definitions, skipped);
    namesakes?.commit(batch.transaction.commitLsn, definitions, batch.tables, effects);
    if (!effects || effects.incomplete.length + effects.departures.length === 0) return undefined;
    for (const table of effects.incomplete) onIncomplete?.(table);
    return new TruncateSplicer(batch, effects, this.#naming);
  }

  #effectsOf(
    { tables }: StoredBatch,
    definitions: Definitions,
    skipped: ReadonlySet<number> | undefined,
  ): DdlEffects {
    const effects = ddlEffects(this.#naming, definitions, tables, skipped);
    // A younger namesake has never been printed, so there is nothing to truncate.
    const isUnprinted = ({ shape: { oid } }: Departure): boolean =>
      !!this.#options.namesakes?.isYounger(oid) && !tables.some(({ shape }) => shape.oid === oid);
    return { ...effects, departures: effects.departures.filter((each) => !isUnprinted(each)) };
  }
}

/** What to say of an incomplete table that no load will copy. */
export function rowsMissing({ shape, cause }: IncompleteTable): Warning {
  const what = cause === "name"
    ? "came to this name, or into the choice, with rows that the WAL does not repeat"
    : "has a change of columns or types that alters its old rows, which the WAL does not repeat";
  return {
    code: "ROWS_MISSING",
    message: `Table ${labelOf(shape)} ${what}. \`stream --initial-load\` copies such a table`,
  };
}

interface Truncate extends Departure {
  /** Its index among the transaction's tables. */
  readonly table: number;
  /** Whether the consumer may have rows under its name that no truncate has removed yet. */
  isDue: boolean;
}

/** A truncate goes before the first change of another table that takes the name, or else at the end. */
class TruncateSplicer {
  /** The transaction's, with the truncated tables and the incomplete ones added. */
  readonly #head: BatchHead;
  readonly #truncates: readonly Truncate[];
  /** By table index, the truncates of the same bare name. */
  readonly #sameName: (readonly Truncate[] | undefined)[];
  readonly #isSameName: (a: TableShape, b: TableShape) => boolean;
  readonly #cursor = new EntryCursor();
  readonly #out = new ByteWriter();

  constructor(
    batch: StoredBatch,
    { departures, incomplete }: DdlEffects,
    { namesRoots }: NameParts,
  ) {
    this.#isSameName = (a, b) => keyOf(a, { namesRoots }) === keyOf(b, { namesRoots });
    const { tables } = batch;
    const before = batch.commit!.definitions!.before;
    this.#head = {
      ...batch,
      commit: { ...batch.commit!, incomplete: new Set(incomplete.map(({ shape }) => shape.oid)) },
      tables: [...tables, ...departures.map(({ shape }) => ({ shape, hasRows: false }))],
    };
    this.#truncates = departures.map((departure, index) => {
      const old = before.get(departure.shape.oid);
      const isDue = old !== undefined && this.#isSameName(old, departure.shape);
      return { ...departure, table: tables.length + index, isDue };
    });
    const byName = Map.groupBy(this.#truncates, ({ shape }) => bareKeyOf(shape));
    this.#sameName = tables.map(({ shape }) => byName.get(bareKeyOf(shape)));
  }

  splice(batch: StoredBatch): StoredBatch {
    const { transaction, isFirst, isLast } = batch;
    if (this.#truncates.length === 0) {
      return new StoredBatch(this.#head, isFirst, isLast, batch.block);
    }
    const out = this.#out;
    const cursor = batch.entries(this.#cursor);
    const write = (truncate: Truncate): void => {
      const flags = TruncateFlag.isByDdl |
        (truncate.keepsBareName ? TruncateFlag.keepsBareName : 0);
      if (truncate.isDue) writeTruncate(out, truncate.table, flags, transaction.commitLsn);
      truncate.isDue = false;
    };
    out.length = 0;
    for (let start = 0; cursor.next(); start = cursor.nextStart) {
      const related = cursor.action === Action.message ? undefined : this.#sameName[cursor.table];
      for (const truncate of related ?? []) {
        const { shape } = batch.tables[cursor.table];
        if (shape.oid !== truncate.shape.oid) write(truncate);
        else truncate.isDue ||= this.#isSameName(shape, truncate.shape);
      }
      out.copy(cursor.bytes, cursor.view, start, cursor.nextStart);
    }
    if (isLast) this.#truncates.forEach(write);
    return new StoredBatch(this.#head, isFirst, isLast, out);
  }
}
