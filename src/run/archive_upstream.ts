// A state that follows an archive, from a catalog that the user gives, with no server at all.

import { usageError } from "../base/errors.ts";
import type { Mirror } from "../catalog/mirror.ts";
import { EVERY_DATABASE } from "../catalog/monetary.ts";
import { noSuchDatabase } from "../catalog/rows.ts";
import { walNeededFrom } from "../decode/coverage.ts";
import { statOf } from "../fs/files.ts";
import { ArchiveSource, type ArchiveSourceOptions } from "../sources/archive_source.ts";
import type { Source } from "../sources/source.ts";
import { absolute } from "../store/location.ts";
import { isRemote, requireStat } from "../store/store.ts";
import type { Cursor } from "./cursor.ts";
import type { Job, Misfit, Upstream } from "./job.ts";
import { isForSeveral } from "./saved_databases.ts";
import type { StateFolder } from "./state_folder.ts";

export interface ArchiveOptions extends Pick<ArchiveSourceOptions, "timeline" | "endLsn" | "log"> {
  readonly archive: string;
  /** Gives the first mirror, with its database chosen. Only a first run needs it. */
  readonly loadCatalog?: () => Promise<Mirror>;
  /** The database that the user has named, by name or OID. */
  readonly database?: string | number;
  /** The fraction digits of `money`, in place of those that the state has or lacks. */
  readonly moneyDigits?: number;
}

export class ArchiveUpstream implements Upstream {
  readonly kind = "archive";
  readonly name: string;
  readonly #options: ArchiveOptions;

  constructor(options: ArchiveOptions) {
    const { archive } = options;
    if (!isRemote(archive) && !statOf(archive).isDirectory) throw notFolder(archive);
    this.name = absolute(archive);
    this.#options = options;
  }

  misfit({ archive, progress }: Cursor, job: Job): Promise<Misfit | undefined> {
    const { database } = this.#options;
    const fits = !progress || isForSeveral(job) ||
      [undefined, progress.database, archive!.database].includes(database);
    const misfit = { madeFor: `for database ${progress?.database}`, remedy: "Leave out --dbname" };
    return Promise.resolve(fits ? undefined : misfit);
  }

  /** The catalog that a first run starts with. */
  async firstMirror(): Promise<Mirror> {
    const { loadCatalog, database } = this.#options;
    if (!loadCatalog) {
      throw usageError(
        "A first run over an archive needs the tables' definitions",
        "Pass --catalog with a snapshot, a base backup or a stopped data directory. " +
          "To follow a server, pass --source",
      );
    }
    const mirror = await loadCatalog();
    const databases = mirror.view(0).databases();
    if (!databases.some(({ oid }) => oid === mirror.database)) {
      throw noSuchDatabase(databases, database);
    }
    return mirror;
  }

  /** Throws unless the archive has the WAL from this catalog's position on. */
  async requireStart({ cluster, lsn, previousLsn, timeline }: Mirror): Promise<void> {
    if (!(await requireStat(this.name)).isFolder) throw notFolder(this.name);
    const catalog = { lsn, previousLsn, timeline };
    // The run's own source will say the same.
    const log = { info() {}, warn() {} };
    const trial = new ArchiveSource({ ...this.#options, folder: this.name, cluster, catalog, log });
    await trial.requireStart();
  }

  async setUp(state: StateFolder, job: Job): Promise<void> {
    const mirror = await this.firstMirror();
    await this.requireStart(mirror);
    await job.checkCatalog?.(mirror);
    const followed = mirror.view(0).databases().find(({ oid }) => oid === mirror.database)!;
    const { cluster, lsn, previousLsn, timeline } = mirror;
    const catalog = { lsn, previousLsn, timeline };
    const { segmentBytes, systemId } = cluster;
    const neededFromLsn = walNeededFrom(mirror);
    const archive = { catalog, database: followed.oid, neededFromLsn, segmentBytes };
    const { command, fixed } = job;
    const source = { sourceKind: "archive", source: this.name, systemId, archive } as const;
    const cursor = { command, fixed, ...source };
    await state.begin(cursor, mirror, followed.name, mirror.redoLsn, job.firstOutputs?.(mirror));
  }

  sourceFor({ cursor }: StateFolder, mirror: Mirror): Source {
    const { catalog, neededFromLsn } = cursor!.archive!;
    const { moneyDigits } = this.#options;
    if (moneyDigits !== undefined) {
      mirror.monetary = { databaseDigits: [[EVERY_DATABASE, moneyDigits]] };
    }
    return new ArchiveSource({
      ...this.#options,
      folder: this.name,
      cluster: mirror.cluster,
      catalog,
      wantedFromLsn: mirror.lsn === catalog.lsn ? neededFromLsn : undefined,
      // A run with an end is a task that someone waits for.
      outlastsOutages: this.#options.endLsn === undefined,
    });
  }
}

function notFolder(archive: string): Error {
  return usageError(`Expected a folder, found ${archive}`, "Give --archive a folder");
}
