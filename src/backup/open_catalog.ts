import { baseName } from "../fs/files.ts";
import type { Catalog } from "../catalog/catalog.ts";
import type { Mirror, ShapeScope } from "../catalog/mirror.ts";
import { EVERY_DATABASE, MONEY_DIGITS } from "../catalog/monetary.ts";
import { withLocalCopy } from "../store/local_copy.ts";
import { stat } from "../store/store.ts";
import { useNativeCrc } from "../wal/crc32c.ts";
import { readSnapshot } from "../seed/snapshot.ts";
import type { BackupNeed } from "./choose.ts";

/** Below this size, loading the CRC addon takes longer than it saves. */
const NATIVE_CRC_FILE_BYTES = 32 * 2 ** 20;
/** The one file that stands for a backup. Any other is a snapshot. */
const BASE_ARCHIVE = /^base\.tar(\.\w{2,3})?$/;

/** Options for {@link openCatalog}. */
export interface CatalogOptions {
  /**
   * The database to follow, by name or OID. It defaults to the one that the snapshot was taken
   * through, or else to the only one that is not a template.
   */
  database?: string | number;
  /** Hold table shapes, as row changes need. Routing does not. The default is true. */
  shapes?: boolean;
  /**
   * The fraction digits of `money`, from 0 to 10, in place of those that the catalog has or lacks.
   * `SELECT scale(0::money::numeric)` gives them on the source.
   */
  moneyDigits?: number;
  /** Where to look for the WAL of a base backup that has none in its `pg_wal`. */
  walPaths?: readonly string[];
  /** Told how much of a backup's files has been read, where they are unpacked. */
  onProgress?: (doneBytes: number, totalBytes: number) => void;
}

/**
 * Loads a file from `walsieve snapshot`, a base backup or a stopped data directory. Of a backup tool's
 * repository, it takes the latest backup.
 *
 * @example Filter with exact routing
 * ```ts
 * import { FilterStream, openCatalog } from "@walsieve/walsieve";
 *
 * const catalog = await openCatalog("fixtures/demo/shop.snapshot", { shapes: false });
 * const filter = new FilterStream({ catalog, keepToast: true });
 * ```
 */
export function openCatalog(path: string, options: CatalogOptions = {}): Promise<Catalog> {
  return openMirror(path, options);
}

export interface MirrorOptions extends CatalogOptions {
  /** Hold the shapes of every database, and not only those of `database`. */
  holdsAll?: boolean;
  /** Which of a repository's backups to take. The default is the latest. */
  need?: Omit<BackupNeed, "inputs">;
}

export async function openMirror(path: string, options: MirrorOptions): Promise<Mirror> {
  const { moneyDigits } = options;
  if (moneyDigits !== undefined && !MONEY_DIGITS.includes(moneyDigits)) {
    throw new RangeError(`Expected moneyDigits from 0 to 10, found ${moneyDigits}`);
  }
  const mirror = await readMirror(path, options);
  if (moneyDigits !== undefined) {
    mirror.monetary = { databaseDigits: [[EVERY_DATABASE, moneyDigits]] };
  }
  return mirror;
}

async function readMirror(
  path: string,
  { database, shapes = true, holdsAll, walPaths = [], onProgress, need }: MirrorOptions,
): Promise<Mirror> {
  const narrow = (mirror: Mirror): ShapeScope => {
    mirror.database = chooseDatabase(mirror, database);
    if (holdsAll) return "all";
    // A database that is yet to be created may be a copy of any other.
    return shapes ? mirror.database ?? "all" : "none";
  };
  const found = await stat(path);
  if (found?.isFolder === false && !BASE_ARCHIVE.test(baseName(path))) {
    if (found.bytes > NATIVE_CRC_FILE_BYTES) await useNativeCrc();
    return await withLocalCopy(path, (file) => readSnapshot(file, narrow));
  }
  const { listBackups } = await import("./backup.ts");
  const { chooseBackup } = await import("./choose.ts");
  const chosen = await chooseBackup(await listBackups(path), { ...need, inputs: walPaths });
  await using backup = await chosen.open({ onProgress });
  return await backup.mirror(walPaths, narrow);
}

function chooseDatabase(mirror: Mirror, wanted: string | number | undefined): number | undefined {
  const databases = mirror.view(0).databases();
  if (wanted !== undefined) {
    return databases.find(({ name, oid }) => name === wanted || oid === wanted)?.oid;
  }
  const own = databases.filter(({ isTemplate }) => !isTemplate);
  return mirror.database ?? (own.length === 1 ? own[0].oid : undefined);
}
