// Turns the hashes of keys that differ into rows that a person can look up.

import { formatTid } from "../../../decode/tids.ts";
import type { RowDifference } from "../../copy.ts";
import type { Target } from "../target.ts";
import type { Mismatch } from "./comparison.ts";
import type { CopiedRows } from "./copied_rows.ts";
import { keyColumnsOf } from "./digests.ts";
import type { RowDetails, SourceRows } from "./source_rows.ts";

export interface Sides {
  readonly target: Target;
  readonly copy: CopiedRows;
  /** The reader of a table or partition, by its OID. */
  readonly sourceOf: (oid: number) => SourceRows;
  /** The name of a partition, if the source has it. */
  readonly partitionName: (oid: number) => string | undefined;
}

export function kindOf({ sourceCount, copyCount }: Mismatch): RowDifference["kind"] {
  return sourceCount > copyCount ? "missing" : sourceCount < copyCount ? "extra" : "different";
}

export function rowCountOf({ sourceCount, copyCount }: Mismatch): number {
  return Math.max(1, Math.abs(sourceCount - copyCount));
}

export async function describeMismatches(
  mismatches: readonly Mismatch[],
  sides: Sides,
): Promise<RowDifference[]> {
  const { target, copy, sourceOf } = sides;
  const ours = new Map<number, RowDetails>();
  const withRows = mismatches.flatMap(({ row }) => row ?? []);
  for (const [oid, rows] of Map.groupBy(withRows, ({ source }) => source)) {
    const found = await sourceOf(oid).details(rows.map(({ tid }) => tid));
    for (const { key, digest, tid } of rows) {
      // The row may have been updated since it was read, and its place given to another.
      if (found.get(tid)?.digest === digest) ours.set(key, found.get(tid)!);
    }
  }
  const theirs = await copy.details(mismatches.map(({ key }) => key));
  const described = mismatches.map((mismatch): RowDifference => {
    const [own, other] = [ours.get(mismatch.key), theirs.get(mismatch.key)];
    const kind = kindOf(mismatch);
    const count = rowCountOf(mismatch);
    const columns = kind === "different" && own && other
      ? target.columns.filter((_, at) => own.hashes[at] !== other.hashes[at])
      : undefined;
    return {
      kind,
      key: keyOf(mismatch, own, other, sides),
      ...columns && { columns: columns.map(({ name }) => name) },
      ...count > 1 && { count },
    };
  });
  return described.sort(byKey);
}

/** Names a row in the source's terms: by its key, or else its `ctid`, and by its partition. */
function keyOf(
  { row }: Mismatch,
  own: RowDetails | undefined,
  other: RowDetails | undefined,
  { target, partitionName }: Sides,
): RowDifference["key"] {
  const columns = keyColumnsOf(target);
  const values = (own ?? other)?.key;
  const key = values ? columns.map(({ name }, at) => [name, values[at]]) : [];
  const place = other?.key.slice(columns.length).map(Number) ?? [];
  const tid = row?.tid ?? place.at(0);
  if (tid !== undefined && (target.isByTid || !values)) key.push(["ctid", formatTid(tid)]);
  const oid = row?.source ?? place.at(-1);
  if (oid !== undefined && target.isPartitioned) {
    key.push(["tableoid", partitionName(oid) ?? `${oid}`]);
  }
  return Object.fromEntries(key);
}

/** Shorter keys come first, which puts whole numbers in their order. */
function byKey(a: RowDifference, b: RowDifference): number {
  const [first, second] = [a, b].map(({ key }) => Object.values(key).join());
  return first.length - second.length || (first < second ? -1 : 1);
}
