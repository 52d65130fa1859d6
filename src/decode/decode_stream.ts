import { usageError } from "../base/errors.ts";
import { type LendingOptions, PullStream } from "../base/pull_stream.ts";
import { type Catalog, mirrorOf } from "../catalog/catalog.ts";
import type { TableShape } from "../catalog/shape.ts";
import type { ClassifiedBatch } from "../classify/classified_batch.ts";
import { addDefaultsToShapes } from "../defaults/column_defaults.ts";
import { endLsnOf } from "../wal/batch.ts";
import type { MemoryShare } from "./change_log.ts";
import { ChoiceCheck } from "./choice_check.ts";
import { ColumnGuard } from "./column_guard.ts";
import { DdlFollower, rowsMissing } from "./ddl_follower.ts";
import type { DecodeOptions, RunOptions } from "./decode_options.ts";
import { Decoder } from "./decoder.ts";
import type { DecodedEvent } from "./events.ts";
import { Namesakes } from "./namesakes.ts";
import { withRedefinitions } from "./redefinitions.ts";
import type { Selection } from "./table_choice.ts";

/** Options for a {@link DecodeStream}. */
export interface DecodeStreamOptions extends DecodeOptions, LendingOptions {
  /** The source's catalogs, with shapes. It must be the very catalog that classifies the WAL. */
  catalog: Catalog;
  /** A database that the catalog lacks and that the WAL goes on to create. */
  database?: string | number;
  /** Give a truncate when other DDL, such as a drop or a rename, takes rows from a name. On by default. */
  followDdl?: boolean;
}

/** What walsieve's own readers tell a {@link DecodeStream}. */
export interface ReaderOptions extends RunOptions, MemoryShare {
  /** What the reader wants. It narrows `select`, `rewrites` and `followDdl`. */
  readonly selection?: Selection;
  /** Whether the reader loads the tables that DDL leaves incomplete, so that those need no warning. */
  readonly loadsTables?: boolean;
  /** Whether the WAL has no end. The reader must then check its selection, and close the decoder. */
  readonly isLive?: boolean;
}

/** Without `lendsBuffers`, a chunk ends once it has this much, so that no commit is copied whole. */
const CHUNK_BYTES = 1024 * 1024;

/**
 * Turns classified WAL into one database's events, in commit order. Each chunk is a series of events.
 * With `lendsBuffers` there is one chunk for each batch of WAL, and its events are decoded as they are
 * iterated, which can be done once. Each event is then valid only until the next.
 *
 * @example Print what each commit does to definitions
 * ```ts
 * import { ClassifyStream, DecodeStream, openCatalog, WalkStream } from "@walsieve/walsieve";
 *
 * const catalog = await openCatalog("fixtures/demo/shop.snapshot");
 * const file = await Deno.open("fixtures/demo/shop.wal.gz");
 * const chunks = file.readable.pipeThrough(new DecompressionStream("gzip"))
 *   .pipeThrough(new WalkStream())
 *   .pipeThrough(new ClassifyStream({ catalog }))
 *   .pipeThrough(new DecodeStream({ catalog }));
 * for await (const events of chunks) {
 *   for (const event of events) {
 *     if (event.kind === "schema") console.log(event.database.name, event.differences());
 *   }
 * }
 * ```
 */
export class DecodeStream extends PullStream<ClassifiedBatch, Iterable<DecodedEvent>> {
  /** For walsieve's own use: a checkpoint asks it which transactions are open. */
  readonly decoder: Decoder;
  /** Whether its batches must come with definitions: to follow or print DDL, or to exclude columns. */
  readonly needsDefinitions: boolean;

  /**
   * Makes a stream that takes the batches of a `ClassifyStream`, which must not have taken any yet.
   *
   * @param reader For walsieve's own use. Its caller must end the WAL at `endLsn` itself.
   */
  constructor(options: DecodeStreamOptions, reader?: ReaderOptions) {
    const { onWarning, endLsn } = options;
    const { selection, loadsTables, isLive } = reader ?? {};
    const mirror = mirrorOf(options.catalog);
    const database = databaseToDecode(options);
    if (selection?.wantsDefaults) addDefaultsToShapes(mirror);
    const select = (table: TableShape): boolean =>
      (selection?.selects(table) ?? true) && (options.select?.(table) ?? true);
    const rewrites = options.rewrites !== false && selection?.wantsRewrites !== false;
    const followsDdl = options.followDdl !== false && (!selection || !!selection.followsDdl);
    const notesSkipped = followsDdl || isLive || selection?.wantsDefinitions;
    // The plugins have no old rows for a table with no replica identity.
    const oldRows = options.oldRows ?? (selection?.isPluginExact ? false : undefined);
    const wants = { wantsMessage: selection?.wantsMessage, needsOldRows: selection?.needsOldRows };
    const narrowed = { select, rewrites, notesSkipped, oldRows, database, ...wants };
    const decoder = new Decoder(mirror, { ...options, ...reader, ...narrowed });
    const choice = selection && new ChoiceCheck(selection, onWarning);
    if (!isLive) choice?.reportAtStart(mirror);
    const ddl = followsDdl && new DdlFollower({
      selects: select,
      namesRoots: selection?.namesRoots,
      namesakes: selection && Namesakes.of(mirror, selection),
      onIncomplete: loadsTables ? undefined : (table) => onWarning?.(rowsMissing(table)),
    });
    const guard = selection?.choice?.columns.length
      ? new ColumnGuard(mirror, selection, !!isLive, onWarning)
      : undefined;
    const printsSchemaChanges = !!selection?.printsSchemaChanges;
    let isPastEnd = false;
    super({
      transform(wal) {
        isPastEnd = !reader && endLsn !== undefined && endLsnOf(wal) > endLsn;
        wal.definitions?.forEach((definitions) => choice?.reportCommit(definitions));
        let events = decoder.decode(wal);
        if (guard) events = guard.pass(events);
        if (ddl) events = ddl.follow(wal, events);
        if (wal.definitions && printsSchemaChanges) events = withRedefinitions(events, select);
        if (wal.definitions) events = withSchemaChanges(events, decoder);
        return options.lendsBuffers ? lend(events) : copyInChunks(events);
      },
      flush() {
        const { oid } = decoder.finish(database);
        // Only now is it known that the WAL does not create such a table either.
        choice?.reportUnknown(mirror, oid);
        guard?.requireMatches();
        return [];
      },
      isDone: () => isPastEnd,
      // A checkpoint may still ask for the open transactions after a fault.
      close: isLive ? undefined : () => decoder.close(),
    });
    this.decoder = decoder;
    this.needsDefinitions = followsDdl || printsSchemaChanges || guard !== undefined;
  }
}

/** The database that the options ask for. Throws if their catalog cannot give its rows. */
export function databaseToDecode({ catalog, database }: DecodeStreamOptions): string | number {
  const wanted = database ?? catalog.database;
  if (wanted !== undefined && mirrorOf(catalog).scope !== "none") return wanted;
  const remedy = "Open the catalog with `database`, and without `shapes: false`";
  throw usageError("Row changes need the table shapes of one database", remedy);
}

/** Puts a schema change before the first batch of each transaction that changes definitions. */
function* withSchemaChanges(
  events: Iterable<DecodedEvent>,
  decoder: Decoder,
): Generator<DecodedEvent> {
  for (const event of events) {
    if (event.kind === "rows" && event.isFirst && event.commit?.definitions) {
      const { database, transaction, commit: { definitions } } = event;
      yield decoder.schemaChange({ database, transaction, definitions, isInRange: true });
    }
    yield event;
  }
}

/** Gives the events as one lazy chunk. Those that the reader leaves are decoded all the same. */
function* lend(events: Iterator<DecodedEvent>): Generator<Iterable<DecodedEvent>> {
  let failure: { error: unknown } | undefined;
  const next = (): IteratorResult<DecodedEvent> => {
    try {
      return events.next();
    } catch (error) {
      failure = { error };
      throw error;
    }
  };
  // This iterator has no `return`, so that a `break` in the reader's loop does not stop the decoder.
  yield { [Symbol.iterator]: () => ({ next }) };
  if (failure) throw failure.error;
  while (!events.next().done);
}

/** Gives copies of the events, which stay valid. A fault comes after the events before it. */
function* copyInChunks(events: Iterable<DecodedEvent>): Generator<DecodedEvent[]> {
  const chunk: DecodedEvent[] = [];
  let byteLength = 0;
  try {
    for (const event of events) {
      if (byteLength >= CHUNK_BYTES) {
        yield chunk.splice(0);
        byteLength = 0;
      }
      chunk.push(event.kind === "schema" ? event : event.copy());
      if (event.kind !== "schema") byteLength += event.block.length;
    }
  } finally {
    if (chunk.length > 0) yield chunk;
  }
}
