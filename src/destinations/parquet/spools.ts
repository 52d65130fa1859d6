// A run's spools, and what the cursor keeps of them.

import { INTEGER, listOf, UINT32, v } from "../../base/json.ts";
import { disk } from "../../fs/disk.ts";
import { baseName, namesIn, unlessMissing } from "../../fs/files.ts";
import { SavedOutput } from "../../run/cursor.ts";
import { Spool, spoolDamaged, type SpooledFile } from "./spool.ts";

/** With a serial number, and the OID of the database. */
const SPOOL_NAME = /^own-parquet-(\d+)-(\d+)$/;

const SAVED_SPOOL = v.object({
  name: v.pipe(v.string(), v.regex(SPOOL_NAME)),
  /** What lies beyond this came after the cursor, and comes again from the WAL. */
  size: INTEGER,
  published: listOf(UINT32),
});

const SAVED = v.object({
  /** Tells this state's files from those of any other. */
  id: v.string(),
  /** Whether the destination is known to have our marker. */
  hasMarker: v.boolean(),
  /** How many changes the log has had in all. */
  changeCount: INTEGER,
  /** The time of the last commit, in microseconds since 2000. */
  commitTime: v.pipe(v.string(), v.regex(/^-?\d{1,19}$/)),
  /** Oldest first. */
  spools: listOf(SAVED_SPOOL),
  /** See `Reloads`. */
  stale: listOf(UINT32),
  excludedColumns: listOf(v.string()),
  narrowed: listOf(UINT32),
});

type SavedSpool = v.InferOutput<typeof SAVED_SPOOL>;
export type SavedParquet = v.InferOutput<typeof SAVED>;

export const SAVED_PARQUET = new SavedOutput("parquet", SAVED);

/** Where spools are made: in a state folder, for one of its databases, or else as scratch files. */
export type SpoolPlace =
  | { readonly state: string; readonly database: number }
  | { readonly state?: undefined; readonly scratch: string | undefined };

/** Undefined for a file that is no spool. */
export function databaseOfSpool(name: string): number | undefined {
  const match = SPOOL_NAME.exec(name);
  return match ? Number(match[2]) : undefined;
}

export class Spools {
  /** Oldest first. None is spent. */
  readonly #all = new Set<Spool>();
  /** The names of all our spools in the state folder, spent or not. */
  readonly #names = new Set<string>();
  #nextSerial = 0;

  constructor(private readonly place: SpoolPlace) {}

  /** Opens those that a cursor lists, and returns the files that they still hold, oldest first. */
  reopen(saved: readonly SavedSpool[]): SpooledFile[] {
    const { place } = this;
    if (place.state === undefined) return [];
    for (const name of namesIn(place.state)) {
      if (databaseOfSpool(name) !== place.database) continue;
      const [, serial] = SPOOL_NAME.exec(name)!;
      this.#names.add(name);
      this.#nextSerial = Math.max(this.#nextSerial, Number(serial) + 1);
    }
    return saved.flatMap(({ name, size, published }) => {
      const path = `${place.state}/${name}`;
      const found = unlessMissing(path, Deno.statSync);
      if (!found) throw spoolDamaged(path, "no file");
      if (found.size === 0) return [];
      const { spool, files } = Spool.reopen(path, size);
      for (const id of published) spool.published.add(id);
      this.#all.add(spool);
      return files.filter(({ id }) => !spool.published.has(id));
    });
  }

  create(): Spool {
    const { place } = this;
    const spool = place.state === undefined
      ? Spool.scratch(place.scratch)
      : Spool.create(`${place.state}/own-parquet-${this.#nextSerial++}-${place.database}`);
    this.#all.add(spool);
    if (place.state !== undefined) this.#names.add(baseName(spool.path));
    return spool;
  }

  /** Gives back the space of those whose rows are all published. */
  emptySpent(): void {
    for (const spool of this.#all) {
      if (!spool.isSpent) continue;
      this.#all.delete(spool);
      spool.empty();
    }
  }

  /** For a cursor. It claims rows that are durable only once {@link sync} has followed. */
  describe(): SavedSpool[] {
    return Array.from(this.#all, ({ path, size, published }) => ({
      name: baseName(path),
      size,
      published: [...published],
    }));
  }

  async sync(): Promise<void> {
    for (const spool of this.#all) await spool.sync();
  }

  /** Removes the spools that neither the saved cursor nor this run needs. */
  removeAllBut(saved: readonly SavedSpool[]): void {
    const needed = new Set([...saved, ...this.describe()].map(({ name }) => name));
    for (const name of this.#names) {
      if (needed.has(name)) continue;
      disk.remove(`${this.place.state}/${name}`);
      this.#names.delete(name);
    }
  }

  close(): void {
    for (const spool of this.#all) spool.close();
    this.#all.clear();
  }
}
