// Says which table's rows each record's file holds. It needs only names, so unlike a shape it does not
// depend on which open changes to the catalogs the record's transaction can see.

import type { Mirror } from "../../catalog/mirror.ts";
import type { NamedTable } from "../../catalog/shape.ts";
import { ShapeBuilder } from "../../catalog/shape_builder.ts";
import { bytesOfName } from "../../catalog/sql_names.ts";
import type { RelationFile } from "../../catalog/storage.ts";
import { EVERYONE } from "../../catalog/view.ts";
import { labelOf } from "../../decode/row_text.ts";

/** The OID of a table that stands in for a file which the catalog does not name. */
export const UNKNOWN_OID = 0;

interface Known {
  /** Undefined for an index, a sequence, a TOAST table and the transient heap of a rewrite. */
  readonly table: NamedTable | undefined;
  readonly version: number;
}

export class FileTables {
  readonly #catalog: Mirror;
  readonly #known = new WeakMap<RelationFile, Known>();
  readonly #ofRecords: (NamedTable | undefined)[] = [];
  /** Changes whenever the catalogs may have: at a write to one, and at the abort of such a write. */
  #version = 0;
  #abortedCount = 0;

  constructor(catalog: Mirror) {
    this.#catalog = catalog;
  }

  /** Takes the file of a record, while the catalog is as of that record. */
  note(index: number, file: RelationFile, database: number | undefined): void {
    const abortedCount = this.#catalog.transactions.aborted.size;
    if (file.heap || abortedCount !== this.#abortedCount) this.#version++;
    this.#abortedCount = abortedCount;
    const mayHaveRows = file.database === database && file.kind === "user";
    this.#ofRecords[index] = mayHaveRows ? this.#tableOf(file) : undefined;
  }

  /** The table of a record in the latest batch, if the record is about a table of the database. */
  at(index: number): NamedTable | undefined {
    return this.#ofRecords[index];
  }

  #tableOf(file: RelationFile): NamedTable | undefined {
    const known = this.#known.get(file);
    if (known?.version === this.#version) return known.table;
    const found = this.#lookUp(file);
    // Counts are kept by object, so a table keeps its object until one of its names changes.
    const isSame = found && known?.table && namesOf(found) === namesOf(known.table);
    const table = isSame ? known.table : found;
    this.#known.set(file, { table, version: this.#version });
    return table;
  }

  #lookUp({ tablespace, database, relNumber }: RelationFile): NamedTable | undefined {
    // A new file is named only by a row that is still open, and an old one by a row that may be deleted.
    for (const viewer of [EVERYONE, 0]) {
      const view = this.#catalog.view(database, viewer);
      const row = view.relationInFile(relNumber, tablespace);
      if (!row) continue;
      const isTable = (row.kind === "r" || row.kind === "m") && row.rewriteOf === 0;
      return isTable ? new ShapeBuilder(view).names(row) : undefined;
    }
    const name = bytesOfName(`${tablespace}/${database}/${relNumber}`);
    return { oid: UNKNOWN_OID, schema: new Uint8Array(), name, ancestors: [], encoding: 0 };
  }
}

function namesOf(table: NamedTable): string {
  const tables = [table, ...table.ancestors, ...table.inheritsFrom ?? []];
  return `${table.oid}\0${tables.map((each) => labelOf({ ...table, ...each })).join("\0")}`;
}
