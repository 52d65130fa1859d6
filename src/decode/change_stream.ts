import { type Catalog, mirrorOf } from "../catalog/catalog.ts";
import { WalsieveError } from "../base/errors.ts";
import { Classifier } from "../classify/classifier.ts";
import type { WalBatch } from "../wal/batch.ts";
import { useNativeCrc } from "../wal/crc32c.ts";
import { Walker, type WalkOptions } from "../wal/walker.ts";
import type { ChangeBatch } from "./change_batch.ts";
import { commitsLeftOut } from "./coverage.ts";
import { DdlFollower, rowsMissing } from "./ddl_follower.ts";
import { type DecodeOptions, Decoder } from "./decoder.ts";

/** Options for a {@link ChangeStream}. */
export interface ChangeOptions extends DecodeOptions, WalkOptions {
  /** The source's catalogs, with shapes. The stream advances them, so open one for each stream. */
  catalog: Catalog;
  /** A database that the catalog lacks and that the WAL goes on to create. */
  database?: string | number;
  /** Give a truncate when other DDL, such as a drop or a rename, takes rows from a name. On by default. */
  followDdl?: boolean;
}

/**
 * Reads the bytes of consecutive WAL segments, and gives one database's committed changes in commit
 * order. It takes no more input than its reader keeps up with. Transactions beyond the memory budget
 * spill to a temporary file, which needs permission to read and write there.
 *
 * @example Print what was deleted
 * ```ts
 * import { ChangeStream, openCatalog } from "@walsieve/walsieve";
 *
 * const catalog = await openCatalog("fixtures/demo/shop.snapshot");
 * const file = await Deno.open("fixtures/demo/shop.wal.gz");
 * const wal = file.readable.pipeThrough(new DecompressionStream("gzip"));
 * for await (const batch of wal.pipeThrough(new ChangeStream({ catalog }))) {
 *   for (const change of batch) {
 *     if (change.action === "delete") console.log(change.table, change.old);
 *   }
 * }
 * ```
 */
export class ChangeStream implements ReadableWritablePair<ChangeBatch, Uint8Array> {
  /** Takes WAL, starting at a segment's start and no later than the catalog's LSN. */
  readonly writable: WritableStream<Uint8Array>;
  /** Gives each transaction as one or more batches. */
  readonly readable: ReadableStream<ChangeBatch>;

  /** Makes a stream for the catalog's database. */
  constructor(options: ChangeOptions) {
    const mirror = mirrorOf(options.catalog);
    const database = options.database ?? mirror.database;
    if (database === undefined || mirror.scope === "none") {
      const remedy = "Open the catalog with `database`, and without `shapes: false`";
      throw new WalsieveError("USAGE", "Row changes need the table shapes of one database", remedy);
    }
    const { followDdl = true, select: selects = () => true, onWarning } = options;
    const decoder = new Decoder(mirror, { ...options, notesSkipped: followDdl });
    const classifier = new Classifier({
      mirrors: [mirror],
      database,
      toleratesLoss: true,
      wantsDefinitions: followDdl,
    });
    const ddl = followDdl
      ? new DdlFollower({ selects, onIncomplete: (each) => onWarning?.(rowsMissing(each)) })
      : undefined;
    const catalogLsn = mirror.lsn;
    let hasChanges = false;
    const walker = new Walker(options);
    // A TransformStream would queue the whole of a huge transaction at its commit.
    const input = new TransformStream<Uint8Array, Uint8Array>();
    const decode = function* (batches: Iterable<WalBatch>): Generator<ChangeBatch> {
      for (const batch of batches) {
        const wal = classifier.classify(batch);
        const { followed } = classifier;
        for (
          const changes of ddl?.decode(decoder, wal, followed) ?? decoder.decode(wal, followed)
        ) {
          hasChanges ||= changes.block.length > 0;
          yield changes.copy();
        }
      }
    };
    this.writable = input.writable;
    this.readable = ReadableStream.from(async function* () {
      try {
        await useNativeCrc();
        for await (const chunk of input.readable) yield* decode(walker.push(chunk));
        yield* decode(walker.finish());
        decoder.finish(classifier.followed ?? database);
        if (decoder.hasEarlyCommits && !hasChanges) onWarning?.(commitsLeftOut(catalogLsn));
      } finally {
        decoder.close();
      }
    }());
  }
}
