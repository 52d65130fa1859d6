// Compares one table, from taking its position to naming its rows.

import { plural } from "../../../base/wording.ts";
import type { TableShape } from "../../../catalog/shape.ts";
import type { Texts } from "../../../decode/change_batch.ts";
import { formatLsn, type Lsn } from "../../../wal/lsn.ts";
import type { TableReport, VerifyOptions } from "../../copy.ts";
import type { ClickHouseClient } from "../client.ts";
import { TableDefinition } from "../table_definition.ts";
import { labelOf, type Target } from "../target.ts";
import { tokensOf } from "../tokens.ts";
import { Comparison, type Mismatch, type Range } from "./comparison.ts";
import { CopiedRows } from "./copied_rows.ts";
import { describeMismatches, kindOf, rowCountOf } from "./differences.ts";
import { DigestLog } from "./digest_log.ts";
import { HASH_LIMIT } from "./digests.ts";
import { type Relation, SourceRows } from "./source_rows.ts";
import type { SourceSession } from "./source_session.ts";
import type { StreamWatch } from "./stream_watch.ts";

export type Outcome = Omit<TableReport, "table" | "oid" | "copy">;

/** What the checks of all tables share. */
export interface Surroundings extends VerifyOptions {
  readonly session: SourceSession;
  readonly client: ClickHouseClient;
  readonly stream: StreamWatch;
  readonly texts: Texts;
  readonly relations: ReadonlyMap<number, Relation>;
  /** Is told how many of the planner's blocks of the current table have been read, and how many rows. */
  readonly onProgress: (blocks: number, rows: number) => void;
}

/** With more rows, a first try that does not wait for the stream would cost more than the wait. */
const SMALL_ROWS = 100_000;
/** Nearly every range of a table with this many expired rows differs, so checksums are of no use. */
const MAX_EXPIRED = 1_000_000;
/** How far the stream may be ahead of a standby, in bytes of WAL. */
const STANDBY_SLACK = 1n << 40n;

export class TableCheck {
  readonly #around: Surroundings;
  readonly #target: Target;
  readonly #shapes: ReadonlyMap<number, TableShape>;
  readonly #expires: (mismatch: Mismatch) => boolean;

  /** @param statement What ClickHouse shows as the table's CREATE statement. */
  constructor(around: Surroundings, target: Target, shapes: TableShape[], statement: string) {
    this.#around = around;
    this.#target = target;
    this.#shapes = new Map(shapes.map((shape) => [shape.oid, shape]));
    this.#expires = expiryOf(statement, target);
  }

  async run(): Promise<Outcome> {
    const { session, spillDir } = this.#around;
    const { lsn, isCertain } = await session.startLsn([...this.#shapes.keys()]);
    const log = new DigestLog(spillDir);
    try {
      await this.#readSource(log);
      const outcome = await this.#compare(log, lsn);
      if (isCertain || outcome.result === "equal") return outcome;
      const reason = "a commit to it may be waiting for a synchronous standby";
      return { result: "unverified", reason };
    } finally {
      log.close();
    }
  }

  async #readSource(log: DigestLog): Promise<void> {
    const { relations, onProgress } = this.#around;
    let done = 0;
    for (const oid of this.#shapes.keys()) {
      const { blocks } = relations.get(oid)!;
      await this.#sourceOf(oid).readInto(
        log,
        (share) => onProgress(done + share * blocks, log.rows),
      );
      done += blocks;
    }
  }

  async #compare(log: DigestLog, lsn: Lsn): Promise<Outcome> {
    const { session, client, stream } = this.#around;
    const target = this.#target;
    const { stored } = await new CopiedRows(client, target, lsn, HASH_LIMIT).count();
    const comparison = new Comparison({
      client,
      target,
      lsn,
      log,
      backlog: () => stream.backlog?.keys.get(target.oid),
      endLsn: async () => await session.endLsn() + (session.isStandby ? STANDBY_SLACK : 0n),
    }, stored);
    // Checksums that agree need no wait, however far behind the stream is.
    let ranges = log.rows <= SMALL_ROWS ? await comparison.differingRanges() : undefined;
    if (ranges?.length !== 0) {
      await stream.reach(await session.flushedEndLsn());
      ranges = await comparison.differingRanges();
    }
    const counts = { lsn: formatLsn(lsn), rows: log.rows, changed_rows: comparison.changedKeys };
    return { ...await this.#judge(comparison, ranges), ...counts };
  }

  async #judge(comparison: Comparison, ranges: readonly Range[]): Promise<Outcome> {
    const { limit } = this.#around;
    const named: Mismatch[] = [];
    let [differing, expired, isWhole] = [0, 0, true];
    for await (const { mismatches, isLast } of comparison.mismatchesIn(ranges)) {
      for (const mismatch of mismatches) {
        if (this.#expires(mismatch)) expired += rowCountOf(mismatch);
        else {
          differing += rowCountOf(mismatch);
          if (named.length < limit) named.push(mismatch);
        }
      }
      isWhole = isLast;
      // Each further batch would read all of ClickHouse's table again, only to count.
      if (named.length >= limit || expired >= MAX_EXPIRED) break;
    }
    if (differing === 0) {
      const rest = isWhole ? "The others are equal" : "Not all others were compared";
      const reason = `its TTL may have removed or reset ${plural(expired, "row")}. ${rest}`;
      return expired > 0 ? { result: "skipped", reason } : { result: "equal" };
    }
    const differences = await describeMismatches(named, {
      target: this.#target,
      copy: comparison.copy,
      sourceOf: (oid) => this.#sourceOf(oid),
      partitionName: (oid) => this.#shapes.has(oid) ? labelOf(this.#shapes.get(oid)!) : undefined,
    });
    return {
      result: "differs",
      differing_rows: differing,
      ...!isWhole && { may_have_more: true },
      differences,
    };
  }

  #sourceOf(oid: number): SourceRows {
    const { session, relations, texts } = this.#around;
    return new SourceRows(
      session,
      relations.get(oid)!,
      this.#shapes.get(oid)!,
      this.#target,
      texts,
    );
  }
}

/** Makes a test for the differences that a table's TTLs can have caused. */
function expiryOf(statement: string, target: Target): (mismatch: Mismatch) => boolean {
  const removesRows = tokensOf(statement).some(({ word, depth }) => word === "TTL" && depth === 0);
  const { columns } = new TableDefinition(statement);
  const resetsValues = target.columns.some(({ name }) => columns.get(name)?.has("TTL"));
  // Where the values are the key, a row whose value was reset is both missing and extra.
  const isKeyedByValues = target.key.length === 0 && !target.isByTid;
  return (mismatch) =>
    (removesRows && kindOf(mismatch) === "missing") ||
    (resetsValues && (isKeyedByValues || kindOf(mismatch) === "different"));
}
