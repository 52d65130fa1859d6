import type { WarningHandler } from "../base/errors.ts";
import { type LendingOptions, PullStream } from "../base/pull_stream.ts";
import { type Catalog, mirrorOf } from "../catalog/catalog.ts";
import type { KeepOptions } from "../catalog/data_catalogs.ts";
import type { WalBatch } from "../wal/batch.ts";
import { Classifier, type ClassifierOptions } from "./classifier.ts";
import type { ClassifiedBatch } from "./classified_batch.ts";

/** Options for routing records. */
export interface ClassifyOptions extends KeepOptions, LendingOptions {
  /** The source's catalogs, which make routing exact. The stream advances them as it reads. */
  catalog?: Catalog;
  /** The database whose boundaries and shapes to report. It defaults to the catalog's. */
  database?: number | string;
  /** Keep TOAST tables and their indexes too. It needs a catalog. */
  keepToast?: boolean;
  /** Told of each file that is kept on a guess. */
  onWarning?: WarningHandler;
}

/**
 * Gives each record a class and a route. It tracks the catalogs across the whole stream.
 *
 * @example Count the records that a standby would get
 * ```ts
 * import { ClassifyStream, Route, WalkStream } from "@walsieve/walsieve";
 *
 * const file = await Deno.open("fixtures/demo/shop.wal.gz");
 * const batches = file.readable.pipeThrough(new DecompressionStream("gzip"))
 *   .pipeThrough(new WalkStream()).pipeThrough(new ClassifyStream());
 * let kept = 0;
 * for await (const { routes } of batches) kept += routes.filter((r) => r & Route.shadow).length;
 * ```
 */
export class ClassifyStream extends PullStream<WalBatch, ClassifiedBatch> {
  /**
   * Makes a stream that takes the batches of a `WalkStream`.
   *
   * @param classifier For walsieve's own use, in place of one that is made from the options.
   */
  constructor(
    options: ClassifyOptions = {},
    classifier: { classify(batch: WalBatch): ClassifiedBatch } = followingClassifier(options),
  ) {
    super({
      transform(batch) {
        const classified = classifier.classify(batch);
        return [options.lendsBuffers ? classified : copyOwnArrays(classified)];
      },
    });
  }
}

/** The options of a classifier that only routes, and follows no database. */
export function routingOptions(options: ClassifyOptions): ClassifierOptions {
  const { catalog, keepToast, keepStatistics, keepLargeObjects, onWarning } = options;
  const mirrors = catalog ? [mirrorOf(catalog)] : [];
  return { mirrors, keepToast, keepStatistics, keepLargeObjects, onWarning };
}

function followingClassifier(options: ClassifyOptions): Classifier {
  const database = options.database ?? options.catalog?.database;
  return new Classifier({ ...routingOptions(options), database, wantsDefinitions: true });
}

/** Copies the arrays that the classifier reuses. */
function copyOwnArrays(batch: ClassifiedBatch): ClassifiedBatch {
  return {
    ...batch,
    classes: batch.classes.slice(),
    routes: batch.routes.slice(),
    notes: batch.notes.slice(),
    shapes: batch.shapes.slice(0, batch.classes.length),
  };
}
