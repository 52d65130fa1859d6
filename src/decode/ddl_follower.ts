// Adds to a transaction's changes a truncate for each name that its DDL takes rows away from.

import type { TableShape } from "../catalog/shape.ts";
import type { Warning } from "../base/errors.ts";
import type { Definitions } from "../classify/definitions.ts";
import type { Verdicts } from "../classify/classified_batch.ts";
import { ByteWriter } from "../base/byte_writer.ts";
import { StoredBatch } from "./change_batch.ts";
import {
  type DdlEffects,
  ddlEffects,
  type Departure,
  type IncompleteTable,
  keyOf,
  type Naming,
} from "./ddl_effects.ts";
import type { Decoder } from "./decoder.ts";
import { Action, EntryCursor, TruncateFlag, writeTruncate } from "./entry.ts";
import type { Namesakes } from "./namesakes.ts";
import { labelOf } from "./row_text.ts";

export interface DdlFollowerOptions {
  readonly selects: (table: TableShape) => boolean;
  /** Set for a consumer that goes by a table's name alone, without the schema. */
  readonly namesakes?: Namesakes;
  /** Is told before the first batch of the transaction that causes it. */
  readonly onIncomplete: (table: IncompleteTable) => void;
}

export class DdlFollower {
  readonly #options: DdlFollowerOptions;
  readonly #naming: Naming;

  constructor(options: DdlFollowerOptions) {
    this.#options = options;
    this.#naming = { selects: options.selects, omitsSchemas: options.namesakes !== undefined };
  }

  /** As {@link Decoder.decode}, with the truncates. */
  decode(decoder: Decoder, wal: Verdicts, database: number | undefined): Generator<StoredBatch> {
    const batches = decoder.decode(wal, database);
    const isPlain = !wal.definitions && !this.#options.namesakes?.hasYounger;
    return isPlain ? batches : this.#follow(decoder, batches);
  }

  /** A transaction outside the wanted range comes only for its `definitions`, and is not passed on. */
  *#follow(decoder: Decoder, batches: Iterable<StoredBatch>): Generator<StoredBatch> {
    let splicer: TruncateSplicer | undefined;
    for (const batch of batches) {
      if (batch.isFirst) splicer = this.#begin(batch, decoder.committing!.skipped);
      if (!batch.transaction.isPassedOver) yield splicer?.splice(batch) ?? batch;
    }
  }

  #begin(batch: StoredBatch, skipped?: ReadonlySet<number>): TruncateSplicer | undefined {
    const { namesakes, onIncomplete } = this.#options;
    const { definitions, isPassedOver } = batch.transaction;
    const effects = definitions && !isPassedOver
      ? this.#effectsOf(batch, definitions, skipped)
      : undefined;
    namesakes?.commit(batch, effects);
    effects?.incomplete.forEach(onIncomplete);
    return effects?.departures.length ? new TruncateSplicer(batch, effects.departures) : undefined;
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
  readonly #tables: StoredBatch["tables"];
  readonly #truncates: readonly Truncate[];
  /** By table index, the truncates of the same bare name. */
  readonly #sameName: (readonly Truncate[] | undefined)[];
  readonly #cursor = new EntryCursor();
  readonly #out = new ByteWriter();

  constructor({ tables, transaction }: StoredBatch, departures: readonly Departure[]) {
    const before = transaction.definitions!.before;
    this.#tables = [...tables, ...departures.map(({ shape }) => ({ shape, hasRows: false }))];
    this.#truncates = departures.map((departure, index) => {
      const old = before.get(departure.shape.oid);
      const isDue = old !== undefined && keyOf(old) === keyOf(departure.shape);
      return { ...departure, table: tables.length + index, isDue };
    });
    const byName = Map.groupBy(this.#truncates, ({ shape }) => keyOf(shape, true));
    this.#sameName = tables.map(({ shape }) => byName.get(keyOf(shape, true)));
  }

  splice(batch: StoredBatch): StoredBatch {
    const { transaction, isFirst, isLast, texts } = batch;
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
        const { shape } = this.#tables[cursor.table];
        if (shape.oid !== truncate.shape.oid) write(truncate);
        else truncate.isDue ||= keyOf(shape) === keyOf(truncate.shape);
      }
      out.copy(cursor.bytes, cursor.view, start, cursor.nextStart);
    }
    if (isLast) this.#truncates.forEach(write);
    return new StoredBatch(transaction, isFirst, isLast, out, this.#tables, texts);
  }
}
