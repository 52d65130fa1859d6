// The library's streams. Each is a shell round a synchronous core, and copies what that reuses.

import { type Catalog, mirrorOf } from "../catalog/catalog.ts";
import type { KeepOptions } from "../catalog/data_catalogs.ts";
import type { WarningHandler } from "../errors.ts";
import type { WalBatch } from "../wal/batch.ts";
import { useNativeCrc } from "../wal/crc32c.ts";
import { Walker, type WalkOptions } from "../wal/walker.ts";
import { Classifier, type ClassifierOptions } from "./classifier.ts";
import { Rewriter } from "./rewriter.ts";
import type { ClassifiedBatch } from "./verdicts.ts";

/** Options for routing records. */
export interface ClassifyOptions extends KeepOptions {
  /** The source's catalogs, which make routing exact. The stream advances them as it reads. */
  catalog?: Catalog;
  /** The database whose boundaries and shapes to report. It defaults to the catalog's. */
  database?: number | string;
  /** Keep TOAST tables and their indexes too. It needs a catalog. */
  keepToast?: boolean;
  /** Told of each file that is kept on a guess. */
  onWarning?: WarningHandler;
}

/** Options for filtering WAL. */
export interface FilterOptions extends WalkOptions, Omit<ClassifyOptions, "database"> {}

function classifierOptions({ catalog, ...options }: ClassifyOptions): ClassifierOptions {
  return { ...options, mirrors: catalog ? [mirrorOf(catalog)] : [] };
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
export class ClassifyStream extends TransformStream<WalBatch, ClassifiedBatch> {
  /** Makes a stream that takes the batches of a `WalkStream`. */
  constructor(options: ClassifyOptions = {}) {
    const database = options.database ?? options.catalog?.database;
    const classifier = new Classifier(classifierOptions({ ...options, database }));
    super({
      transform(batch, out) {
        const { classes, routes, notes, shapes, ...rest } = classifier.classify(batch);
        const copies = { classes: classes.slice(), routes: routes.slice(), notes: notes.slice() };
        out.enqueue({ ...rest, ...copies, shapes: shapes.slice(0, classes.length) });
      },
    });
  }
}

/**
 * Turns classified batches back into WAL, with a NOOP for each record that a standby does not get.
 *
 * @example Filter in three steps
 * ```ts
 * import { ClassifyStream, RewriteStream, WalkStream } from "@walsieve/walsieve";
 *
 * const file = await Deno.open("fixtures/demo/shop.wal.gz");
 * const wal = file.readable.pipeThrough(new DecompressionStream("gzip"));
 * const filtered = wal.pipeThrough(new WalkStream()).pipeThrough(new ClassifyStream())
 *   .pipeThrough(new RewriteStream());
 * console.log((await new Response(filtered).bytes()).length);
 * ```
 */
export class RewriteStream extends TransformStream<ClassifiedBatch, Uint8Array> {
  /** Makes a stream that takes the batches of a {@link ClassifyStream}. */
  constructor() {
    const rewriter = new Rewriter();
    super({ transform: (batch, out) => out.enqueue(rewriter.rewrite(batch).slice()) });
  }
}

/**
 * Walks, classifies and rewrites: WAL in, filtered WAL out, with every record at its old LSN. It gives
 * the bytes of the three streams piped together, without copying batches between them.
 *
 * @example Filter a compressed segment
 * ```ts
 * import { FilterStream } from "@walsieve/walsieve";
 *
 * const file = await Deno.open("fixtures/demo/shop.wal.gz");
 * const wal = file.readable.pipeThrough(new DecompressionStream("gzip"));
 * console.log((await new Response(wal.pipeThrough(new FilterStream())).bytes()).length);
 * ```
 */
export class FilterStream extends TransformStream<Uint8Array, Uint8Array> {
  /** Makes a stream that expects the start of a segment. */
  constructor(options: FilterOptions = {}) {
    const walker = new Walker(options);
    const classifier = new Classifier(classifierOptions(options));
    const rewriter = new Rewriter();
    const pass = (
      batches: Iterable<WalBatch>,
      out: TransformStreamDefaultController<Uint8Array>,
    ): void => {
      try {
        for (const batch of batches) {
          out.enqueue(rewriter.rewrite(classifier.classify(batch)).slice());
        }
      } catch (error) {
        throw walker.locate(error);
      }
    };
    super({
      start: useNativeCrc,
      transform: (chunk, out) => pass(walker.push(chunk), out),
      flush: (out) => pass(walker.finish(), out),
    });
  }
}
