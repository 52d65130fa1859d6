// The scripts that create tables: as they were, or as copies in another schema.

import { usageError } from "../../../base/errors.ts";
import type { TableShape } from "../../../catalog/shape.ts";
import { labelOf } from "../../../decode/row_text.ts";
import { literal } from "../../psql_text.ts";
import { CATALOG_OIDS } from "./catalogs.ts";
import { Constraints } from "./constraints.ts";
import { noteDependents } from "./dependents.ts";
import { createStatistics, Indexes, keyRule } from "./indexes.ts";
import type { Plan } from "./plan.ts";
import { Prerequisites } from "./prerequisites.ts";
import { CREATING } from "./procedures.ts";
import { ownedSequences, setSequences } from "./sequences.ts";
import type { Source } from "./source.ts";
import { arrayOf, attempt, call, ifMissing } from "./statements.ts";
import { Table } from "./table.ts";
import { tableSettings } from "./table_settings.ts";
import { createTriggers, rowSecurity, triggerStates } from "./triggers.ts";

/** The tables, empty and with their partitions attached, and all that their columns need. */
class NewTables {
  /** By OID. A parent comes before its partitions and children. */
  readonly byOid = new Map<number, Table>();
  readonly all: readonly Table[];
  readonly prerequisites: Prerequisites;
  readonly attachments: readonly string[];

  /** @param into The quoted name of the schema for copies. */
  constructor(
    private readonly source: Source,
    shapes: readonly TableShape[],
    private readonly into?: string,
  ) {
    for (const { oid } of shapes) {
      const original = source.relationName(oid);
      const name = into ? `${into}.${source.name(source.relation(oid), "relname")}` : original;
      const table = source.orOmit(
        `Partitioned table ${original}, whose partitions come back as tables`,
        () => new Table(source, oid, name, into !== undefined),
      );
      if (table) this.byOid.set(oid, table);
    }
    this.all = [...this.byOid.values()];
    this.prerequisites = new Prerequisites(source, (oid) => this.#create(oid));
    for (const { oid } of this.all) this.prerequisites.provide(CATALOG_OIDS.pg_class, oid);
    this.attachments = this.all.filter((table) => table.joinsLater && !this.hasLiveParent(table))
      .flatMap((table) => table.join(table.parents.map((oid) => this.byOid.get(oid)!.name)));
  }

  hasLiveParent({ parents }: Table): boolean {
    return parents.some((oid) => !this.byOid.has(oid));
  }

  /** For a partition whose parent the script creates. */
  parentOf(table: Table): Table | undefined {
    return table.isPartition ? this.byOid.get(table.parents[0]) : undefined;
  }

  /** Where a row belongs by hash can change, as an enum's hash does, so the server routes those. */
  readonly destinationOf: Plan["destinationOf"] = ({ oid }) => {
    let table = this.byOid.get(oid)!;
    for (let above = this.parentOf(table); above; above = this.parentOf(above)) {
      if (above.isHashed) table = above;
    }
    const computed = table.columns.filter((column) => table.generated.has(column.number("attnum")));
    return { name: table.name, computed: computed.map((column) => column.text("attname")) };
  };

  analyze(): string[] {
    return this.all.filter((table) => !this.parentOf(table)).map(({ name }) => `ANALYZE ${name};`);
  }

  #create(oid: number): string[] | undefined {
    const { source, prerequisites } = this;
    const table = this.byOid.get(oid);
    if (!table) return undefined;
    // A table comes back even if it was an extension's, and a copy needs no schema but its own.
    const links = source.needsOf("pg_class", oid).filter((link) =>
      link.text("deptype") !== "e" &&
      !(this.into && link.number("refclassid") === CATALOG_OIDS.pg_namespace)
    );
    prerequisites.provideAll(links);
    for (const number of table.generated.keys()) {
      prerequisites.provideFor("pg_attrdef", table.defaults.get(number)!.oid);
    }
    return table.create((parent) => this.byOid.get(parent)?.name);
  }
}

export async function planDefinitions(
  source: Source,
  shapes: readonly TableShape[],
): Promise<Plan> {
  const tables = new NewTables(source, shapes);
  const { all, byOid, prerequisites } = tables;
  const owned = new Map(all.map((table) => [table, ownedSequences(source, table.oid)]));
  const settings = all.flatMap((t) => tableSettings(source, t, owned.get(t)!, prerequisites));
  const indexes = new Indexes(source, prerequisites);
  const constraints = new Constraints(source, byOid, prerequisites);
  const ownParts = [
    ...all.flatMap((table) => indexes.create(table)),
    ...indexes.marks,
    ...constraints.checks(),
    ...all.flatMap((table) => createStatistics(source, table, prerequisites)),
    ...all.flatMap((table) => createTriggers(source, table, prerequisites)),
    ...tables.analyze(),
  ];
  // These lock other tables until the commit, so they come as late as they can.
  const links = [
    ...constraints.foreignKeysOfPartitions(),
    ...all.filter((table) => table.joinsLater && tables.hasLiveParent(table))
      .flatMap((table) =>
        attempt(table.join(table.parents.map((oid) => source.relationName(oid))))
      ),
    ...constraints.foreignKeys(),
  ];
  const states = all.flatMap((table) => triggerStates(source, table));
  const security = all.flatMap((table) => rowSecurity(source, table, prerequisites));
  const sequences = [...owned.values()].flat();
  const values = await setSequences(source, prerequisites.sequences, sequences);
  for (const [table, own] of owned) {
    noteDependents(source, table, own.map(({ oid }) => oid), (oid) => byOid.has(oid));
  }
  const otherNames = [
    ...indexes.names.values(),
    ...sequences.filter(({ isIdentity }) => isIdentity).map(({ oid }) => source.relationName(oid)),
  ];
  const hint = "Run walsieve restore with --data-only to put the rows into a table that exists, " +
    "as after TRUNCATE, or with --into SCHEMA to get a copy beside it.";
  const otherHint = "If the table was renamed, rename its indexes and sequences too. " +
    "Or run walsieve restore with --into SCHEMA to get a copy.";
  return {
    purpose: [
      "It creates the tables, and whatever they need that the database lacks. Indexes, constraints and",
      "triggers come after the rows. If one of the tables exists, it changes nothing.",
    ],
    procedures: CREATING,
    beforeRows: [
      call("require_absent", arrayOf(all.map(({ name }) => name)), literal(hint)),
      call("require_absent", arrayOf(otherNames), literal(otherHint)),
      ...prerequisites.beforeRows,
      ...tables.attachments,
      ...settings,
    ],
    destinationOf: tables.destinationOf,
    afterRows: [
      ...prerequisites.afterRows,
      ...ownParts,
      ...links,
      ...values,
      ...states,
      ...security,
    ],
  };
}

/** A copy has nothing that could touch a live table, and only whoever runs the script can read it. */
export function planCopies(source: Source, shapes: readonly TableShape[], schema: string): Plan {
  requireDistinctNames(shapes);
  const into = source.names.quote(schema);
  const tables = new NewTables(source, shapes, into);
  const { all, prerequisites } = tables;
  const keyOf = (table?: Table): string[] =>
    table?.constraints.filter((row) => row.text("contype") === "p")
      .map((row) => `ALTER TABLE ${table.name} ADD ${keyRule(source, row)};`) ?? [];
  const hint = "Drop the copy, or run walsieve restore with another schema for --into.";
  return {
    purpose: [
      "It creates copies of the tables in another schema, with their columns, partitions and primary",
      "keys. They have no grants, defaults, triggers or foreign keys, and no live table is touched.",
    ],
    procedures: CREATING,
    beforeRows: [
      call("require_absent", arrayOf(all.map(({ name }) => name)), literal(hint)),
      ...ifMissing("SCHEMA", 0, into, [`CREATE SCHEMA ${into};`]),
      ...prerequisites.beforeRows,
      ...tables.attachments,
      ...all.map(({ name }) => call("own", "'TABLE'", literal(name), "NULL")),
    ],
    destinationOf: tables.destinationOf,
    afterRows: [
      ...prerequisites.afterRows,
      ...all.filter((table) => keyOf(tables.parentOf(table)).length === 0).flatMap(keyOf),
      ...all.filter(({ row }) => row.flag("relrowsecurity"))
        .map(({ name }) => `ALTER TABLE ${name} ENABLE ROW LEVEL SECURITY;`),
      ...tables.analyze(),
    ],
  };
}

function requireDistinctNames(shapes: readonly TableShape[]): void {
  const namesakes = [...Map.groupBy(shapes, ({ name }) => `${name}`).values()]
    .find(({ length }) => length > 1);
  if (!namesakes) return;
  throw usageError(
    `Tables ${labelOf(namesakes[0])} and ${labelOf(namesakes[1])} cannot go into one schema`,
    "Run once for each of their schemas, with another name for --into",
  );
}
