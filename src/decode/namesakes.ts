// Guards one database's output when it omits schemas. If two chosen tables had one name there, a consumer would mix
// their rows, and a truncate of one would empty both. The older table keeps the name, and the run
// stops before the first line of the other.

import type { Mirror } from "../catalog/mirror.ts";
import type { NamedTable } from "../catalog/shape.ts";
import { userRelations } from "../catalog/tables.ts";
import { WalsieveError } from "../base/errors.ts";
import type { Definitions } from "../classify/definitions.ts";
import type { Lsn } from "../wal/lsn.ts";
import { bareKeyOf, type DdlEffects } from "./ddl_effects.ts";
import type { TableUse } from "./open_transaction.ts";
import { labelOf } from "./row_text.ts";
import type { Selection } from "./table_choice.ts";

export class Namesakes {
  readonly #selection: Selection;
  /** By bare name, the chosen tables, oldest first. */
  readonly #byName = new Map<string, NamedTable[]>();
  /** By OID, the chosen tables that share their name with an older one. */
  readonly #younger = new Map<number, NamedTable>();

  /** Undefined if the output has schemas. The mirror must not have taken a record yet. */
  static of(mirror: Mirror, selection: Selection): Namesakes | undefined {
    return selection.schemaOption === undefined ? undefined : new Namesakes(mirror, selection);
  }

  private constructor(mirror: Mirror, selection: Selection) {
    this.#selection = selection;
    if (mirror.database === undefined) return;
    for (const relation of userRelations(mirror, mirror.database)) {
      if ("rm".includes(relation.kind) && relation.obstacle !== "unlogged") this.#add(relation);
    }
  }

  get hasYounger(): boolean {
    return this.#younger.size > 0;
  }

  /** Whether a table may not be printed, so that the consumer has none of its rows. */
  isYounger(oid: number): boolean {
    return this.#younger.has(oid);
  }

  /** Takes a commit, with its tables if it is printed. Throws if its lines would be ambiguous. */
  commit(
    commitLsn: Lsn,
    definitions: Definitions | undefined,
    tables: readonly TableUse[] = [],
    effects?: DdlEffects,
  ): void {
    if (!definitions && !this.hasYounger) return;
    const leavers = effects?.departures.map(({ shape }) => shape) ?? [];
    for (const { oid } of leavers) this.require(oid, commitLsn);
    for (const shape of definitions?.before.values() ?? []) this.#remove(shape);
    // A name that was held only within the transaction must not be that of a table outside it.
    for (const shape of leavers) {
      const old = definitions!.before.get(shape.oid);
      if (!old || bareKeyOf(old) !== bareKeyOf(shape)) this.requireAlone(shape, commitLsn);
    }
    for (const { shape } of definitions?.tables.values() ?? []) this.#add(shape);
    for (const { shape } of tables) {
      // A partitioned table has no rows and is not listed here, but its TRUNCATE is printed.
      if (shape.kind === "p") this.requireAlone(shape, commitLsn);
      else this.require(shape.oid, commitLsn);
    }
    // An old table can be renamed to the name of a younger one whose rows the consumer has.
    for (const { shape, cause } of effects?.incomplete ?? []) {
      if (cause === "name") this.requireAlone(shape, commitLsn);
    }
  }

  /** Throws unless this table may be printed. */
  require(oid: number, lsn?: Lsn): void {
    const table = this.#younger.get(oid);
    if (table) this.requireAlone(table, lsn);
  }

  /** Throws if any other chosen table has its name. */
  requireAlone(table: NamedTable, lsn?: Lsn): void {
    const other = this.#byName.get(bareKeyOf(table))?.find(({ oid }) => oid !== table.oid);
    if (!other) return;
    const message = `Tables ${labelOf(other)} and ${labelOf(table)} are both chosen, and the ` +
      "lines would not tell them apart";
    const remedy =
      `Pass -o ${this.#selection.schemaOption}, and have the consumer go by schema and ` +
      "name, for the rows that it already has too. Or choose only one of them, as schema.table";
    throw new WalsieveError("TABLE_AMBIGUOUS", message, remedy, { lsn });
  }

  #add(table: NamedTable): void {
    if (!this.#selection.selects(table)) return;
    const { oid, schema, name, ancestors, encoding } = table;
    const key = bareKeyOf(table);
    const group = this.#byName.get(key) ?? [];
    const entry = { oid, schema, name, ancestors, encoding };
    const isOldest = group.length === 0 || oid < group[0].oid;
    if (isOldest) group.unshift(entry);
    else group.push(entry);
    const younger: NamedTable | undefined = isOldest ? group[1] : entry;
    if (younger) this.#younger.set(younger.oid, younger);
    this.#byName.set(key, group);
  }

  #remove(table: NamedTable): void {
    const key = bareKeyOf(table);
    const group = this.#byName.get(key)?.filter(({ oid }) => oid !== table.oid) ?? [];
    this.#younger.delete(table.oid);
    if (group.length === 0) return void this.#byName.delete(key);
    this.#byName.set(key, group.sort((a, b) => a.oid - b.oid));
    this.#younger.delete(group[0].oid);
  }
}
