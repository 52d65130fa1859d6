// CHECK constraints and foreign keys. They come after the rows, which then need not pass them to come
// back: other tables have gone on changing, and so may the result of a function.

import { literal } from "../../psql_text.ts";
import type { CatalogRow } from "./catalogs.ts";
import { deferral } from "./indexes.ts";
import type { Prerequisites } from "./prerequisites.ts";
import type { Source } from "./source.ts";
import { attempt, call, dollarQuoted } from "./statements.ts";
import { notNullRule, type Table } from "./table.ts";

const ACTIONS: Readonly<Record<string, string>> = {
  r: "RESTRICT",
  c: "CASCADE",
  n: "SET NULL",
  d: "SET DEFAULT",
};

export class Constraints {
  /** @param tables By OID. A parent comes before its partitions and children. */
  constructor(
    private readonly source: Source,
    private readonly tables: ReadonlyMap<number, Table>,
    private readonly prerequisites: Prerequisites,
  ) {}

  /** These include NOT NULL, where that is a constraint which CREATE TABLE could not have. */
  checks(): string[] {
    const all = [...this.tables.values()].flatMap(({ constraints }) => constraints)
      .filter((row) => "cn".includes(row.text("contype")));
    const isInCreateTable = (row: CatalogRow): boolean =>
      row.text("contype") === "n" && row.flag("convalidated");
    const own = all.filter((row) => row.flag("conislocal"));
    const inherited = all.filter((row) => !row.flag("conislocal"));
    const isFromOutside = (row: CatalogRow): boolean =>
      this.tables.get(row.number("conrelid"))!.parents.some((oid) => !this.tables.has(oid));
    // A parent's constraint goes to its children, and is merged with one that they have already.
    const added = [...own.toReversed(), ...inherited.filter(isFromOutside)]
      .filter((row) => !isInCreateTable(row));
    const printed = new Set(added);
    return [
      ...added.flatMap((row) => this.#check(row)),
      ...inherited.flatMap((row) => this.#validation(row)),
      ...all.filter((row) => !printed.has(row)).flatMap((row) => attempt(this.#comment(row))),
    ];
  }

  /**
   * The foreign keys that partitions have from their parents. They are added only where the parent's
   * would not bring them back as they were, and it then adopts them.
   */
  foreignKeysOfPartitions(): string[] {
    const { source } = this;
    return this.#ownForeignKeys().toReversed().filter((row) => {
      if (row.number("conparentid") === 0) return false;
      const parent = source.row("pg_constraint", row.number("conparentid"));
      const [table, parentTable] = [row.number("conrelid"), parent.number("conrelid")];
      const isDifferent = !this.tables.has(parentTable) ||
        parent.text("conname") !== row.text("conname");
      return parentTable !== table && isDifferent && !this.#isUnder(table, row.number("confrelid"));
    }).flatMap((row) => this.#foreignKey(row));
  }

  /** Those of the tables, and those of other tables that referred to them. */
  foreignKeys(): string[] {
    const { source } = this;
    const topOf = (row: CatalogRow): CatalogRow =>
      row.number("conparentid")
        ? topOf(source.row("pg_constraint", row.number("conparentid")))
        : row;
    const incoming = [...this.tables.keys()]
      .flatMap((oid) => source.catalogs.where("pg_constraint", "confrelid", oid)).map(topOf);
    const own = this.#ownForeignKeys().filter((row) => row.number("conparentid") === 0);
    const byOid = new Map([...own, ...incoming].map((row) => [row.oid, row]));
    return [...byOid.values()].flatMap((row) => this.#foreignKey(row));
  }

  #ownForeignKeys(): CatalogRow[] {
    return [...this.tables.values()].flatMap(({ constraints }) => constraints)
      .filter((row) => row.text("contype") === "f");
  }

  #isUnder(table: number, ancestor: number): boolean {
    return this.source.parentsOf(table)
      .some((parent) => parent === ancestor || this.#isUnder(parent, ancestor));
  }

  #check(row: CatalogRow): string[] {
    const { source } = this;
    if (row.text("contype") === "n") return [this.#add(row, notNullRule(source, row))];
    const table = row.number("conrelid");
    const what = `Constraint ${source.name(row, "conname")} of ${source.relationName(table)}`;
    return source.orOmit(what, () => {
      const rule = `CHECK (${source.expression(row.text("conbin"), table)})`;
      this.prerequisites.provideFor("pg_constraint", row.oid);
      return [this.#add(row, rule + (row.flag("connoinherit") ? " NO INHERIT" : ""))];
    }) ?? [];
  }

  /** A child's constraint can be valid while its parent's is not. */
  #validation(row: CatalogRow): string[] {
    const { source } = this;
    const table = this.tables.get(row.number("conrelid"))!;
    const isNeeded = row.flag("convalidated") &&
      table.parents.some((parent) =>
        source.catalogs.where("pg_constraint", "conrelid", parent).some((each) =>
          each.text("conname") === row.text("conname") && !each.flag("convalidated")
        )
      );
    const statement = `ALTER TABLE ${table.name} VALIDATE CONSTRAINT ${
      source.name(row, "conname")
    };`;
    return isNeeded ? attempt([statement]) : [];
  }

  #foreignKey(row: CatalogRow): string {
    const { source } = this;
    const [table, referenced] = [row.number("conrelid"), row.number("confrelid")];
    const columns = (relation: number, numbers: number[]): string =>
      numbers.map((number, at) =>
        (row.flag("conperiod") && at === numbers.length - 1 ? "PERIOD " : "") +
        source.columnList(relation, [number])
      ).join(", ");
    const [onUpdate, onDelete] = ["confupdtype", "confdeltype"].map((c) => ACTIONS[row.text(c)]);
    const cleared = source.columnList(table, row.numbers("confdelsetcols"));
    const rule = [
      `FOREIGN KEY (${columns(table, row.numbers("conkey"))})`,
      `REFERENCES ${source.relationName(referenced)} (${
        columns(referenced, row.numbers("confkey"))
      })`,
      row.text("confmatchtype") === "f" && "MATCH FULL",
      onUpdate && `ON UPDATE ${onUpdate}`,
      onDelete && `ON DELETE ${onDelete}`,
      cleared && `(${cleared})`,
    ].filter(Boolean).join(" ");
    const refersTo = `refers_to => ${literal(source.relationName(referenced))}`;
    return this.#add(row, rule + deferral(row), refersTo);
  }

  #add(row: CatalogRow, rule: string, ...more: string[]): string {
    const isEnforced = !row.has("conenforced") || row.flag("conenforced");
    const state = !isEnforced ? " NOT ENFORCED" : row.flag("convalidated") ? "" : " NOT VALID";
    return call(
      "add_constraint",
      literal(this.source.relationName(row.number("conrelid"))),
      literal(row.text("conname")),
      dollarQuoted(rule + state),
      ...more,
      ...row.flag("conislocal") ? [] : ["is_inherited => true"],
      ...this.#comment(row).map((comment) => `then_run => ${dollarQuoted(comment)}`),
    );
  }

  #comment(row: CatalogRow): string[] {
    const { source } = this;
    const table = source.relationName(row.number("conrelid"));
    const object = `CONSTRAINT ${source.name(row, "conname")} ON ${table}`;
    return source.comment(object, "pg_constraint", row.oid);
  }
}
