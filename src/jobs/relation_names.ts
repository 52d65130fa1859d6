// Names relation files for `classify --by relation`.

import type { Mirror } from "../catalog/mirror.ts";
import { type ClassRow, displayName } from "../catalog/rows.ts";
import type { RelationFile } from "../catalog/storage.ts";
import { TOAST_NAMESPACE } from "../catalog/system_catalogs.ts";
import { type CatalogView, EVERYONE } from "../catalog/view.ts";
import type { Locator } from "../wal/record.ts";

/**
 * A file is named while it is being written, since it may be dropped before the run ends. One that
 * has no name then goes by its numbers, which are looked up again at the end.
 */
export class RelationNames {
  readonly #names = new WeakMap<RelationFile, string>();
  readonly #unnamed = new Map<string, Locator>();
  readonly #ofRecords: string[] = [];

  note(index: number, file: RelationFile, mirrors: () => readonly Mirror[]): void {
    let name = this.#names.get(file);
    if (name === undefined) {
      name = nameOf(file, mirrors());
      if (name === undefined) {
        this.#unnamed.set(name = `${file.tablespace}/${file.database}/${file.number}`, file);
      }
      this.#names.set(file, name);
    }
    this.#ofRecords[index] = name;
  }

  /** The name of the file of a record in the latest batch. */
  at(index: number): string {
    return this.#ofRecords[index];
  }

  final(name: string, mirrors: readonly Mirror[]): string {
    const file = this.#unnamed.get(name);
    return (file && nameOf(file, mirrors)) ?? name;
  }
}

function nameOf(file: Locator, mirrors: readonly Mirror[]): string | undefined {
  for (const mirror of mirrors.toReversed()) {
    // Shared catalogs are listed in every database's pg_class.
    for (const database of file.database ? [file.database] : mirror.storage.databases) {
      const view = mirror.view(database, EVERYONE);
      const map = mirror.storage.directory(file.tablespace, file.database).map ?? [];
      const mapped = [...map].find(([, number]) => number === file.number);
      const row = mapped
        ? view.relation(mapped[0])
        : view.relationInFile(file.number, file.tablespace);
      if (!row) continue;
      const owner = view.databases().find(({ oid }) => oid === file.database);
      return (file.database ? `${owner?.name ?? file.database}.` : "") + describe(row, view);
    }
  }
  return undefined;
}

/** Transient heaps and TOAST tables go by the table that a DBA knows. */
function describe(row: ClassRow, view: CatalogView): string {
  const rewritten = row.rewriteOf ? view.relation(row.rewriteOf) : undefined;
  if (rewritten && !rewritten.rewriteOf) return describe(rewritten, view);
  const ownerOid = row.namespace === TOAST_NAMESPACE &&
    /^pg_toast_(\d+)/.exec(displayName(row.name))?.[1];
  const owner = ownerOid ? view.relation(Number(ownerOid)) : undefined;
  if (!owner || owner.namespace === TOAST_NAMESPACE) return view.qualifiedName(row);
  return `${describe(owner, view)} (TOAST${row.kind === "i" ? " index" : ""})`;
}
