// Names relation files for `classify --by relation`.

import type { Mirror } from "../catalog/mirror.ts";
import { type ClassRow, displayName, nameAt, toastOwnerOf } from "../catalog/rows.ts";
import type { RelationFile } from "../catalog/storage.ts";
import { CatalogOid, TOAST_NAMESPACE } from "../catalog/system_catalogs.ts";
import { type CatalogView, EVERYONE } from "../catalog/view.ts";
import type { Locator } from "../wal/record.ts";

/** The known parts of a name. Without a catalog, the WAL may show a schema's name late, or never. */
interface Name {
  readonly file: Locator;
  readonly database?: string;
  readonly namespace?: number;
  readonly schema?: string;
  readonly relation?: string;
}

const SYSTEM_SCHEMAS: Readonly<Record<number, string>> = {
  11: "pg_catalog",
  [TOAST_NAMESPACE]: "pg_toast",
};

/**
 * A file is named while it is being written, since it may be dropped before the run ends. A part
 * that has no name then goes by its number, which is looked up again at the end.
 */
export class RelationNames {
  readonly #texts = new WeakMap<RelationFile, string>();
  readonly #names = new Map<string, Name>();
  readonly #ofRecords: string[] = [];

  /** Names the file of a record, while the mirrors are as of that record. */
  note(mirrors: () => readonly Mirror[], index: number, file: RelationFile): void {
    let text = this.#texts.get(file);
    if (text === undefined) {
      const name = complete({ file }, mirrors());
      text = format(name);
      this.#texts.set(file, text);
      this.#names.set(text, name);
    }
    this.#ofRecords[index] = text;
  }

  /** The name of the file of a record in the latest batch. */
  at(index: number): string {
    return this.#ofRecords[index];
  }

  /** Completes a name that {@link at} gave with what the mirrors know at the end of the run. */
  final(text: string, mirrors: readonly Mirror[]): string {
    const name = this.#names.get(text);
    return name ? format(complete(name, mirrors)) : text;
  }
}

function format({ file, database, namespace, schema, relation }: Name): string {
  if (relation === undefined) return `${file.tablespace}/${file.database}/${file.relNumber}`;
  const prefix = file.database ? `${database ?? file.database}.` : "";
  return `${prefix}${schema ?? namespace}.${relation}`;
}

/** Fills in the parts of a name that the mirrors have. */
function complete(name: Name, mirrors: readonly Mirror[]): Name {
  const { file } = name;
  for (const mirror of mirrors.toReversed()) {
    // Shared catalogs are listed in every database's pg_class.
    for (const oid of file.database ? [file.database] : [...mirror.storage.databases]) {
      const view = mirror.view(oid, EVERYONE);
      const row = name.relation === undefined ? rowOf(file, view, mirror) : undefined;
      if (row) name = { ...name, ...describe(row, view) };
      if (name.namespace === undefined) continue;
      name = {
        ...name,
        database: name.database ?? nameIn(view, CatalogOid.database, file.database),
        schema: name.schema ?? SYSTEM_SCHEMAS[name.namespace] ??
          nameIn(view, CatalogOid.namespace, name.namespace),
      };
    }
  }
  return name;
}

function nameIn(view: CatalogView, catalog: number, oid: number): string | undefined {
  const [row] = view.rows(catalog, oid);
  return row && displayName(nameAt(row, 4));
}

function rowOf(file: Locator, view: CatalogView, { storage }: Mirror): ClassRow | undefined {
  const map = storage.directory(file.tablespace, file.database).map ?? [];
  const mapped = [...map].find(([, number]) => number === file.relNumber)?.[0];
  return mapped ? view.relation(mapped) : view.relationInFile(file.relNumber, file.tablespace);
}

/** A TOAST table, or the transient heap of a rewrite, is named after the table that it belongs to. */
function describe(row: ClassRow, view: CatalogView): { namespace: number; relation: string } {
  const rewritten = row.rewriteOf ? view.relation(row.rewriteOf) : undefined;
  if (rewritten && !rewritten.rewriteOf) return describe(rewritten, view);
  const relation = displayName(row.name);
  const ownerOid = row.namespace === TOAST_NAMESPACE && toastOwnerOf(row);
  const owner = ownerOid ? view.relation(ownerOid) : undefined;
  if (!owner || owner.namespace === TOAST_NAMESPACE) return { namespace: row.namespace, relation };
  const table = describe(owner, view);
  return { ...table, relation: `${table.relation} (TOAST${row.kind === "i" ? " index" : ""})` };
}
