// Compares the changes of a source at wal_level=replica with those of a twin at logical.

import assert from "node:assert/strict";
import { type Change, UNCHANGED } from "../../mod.ts";
import type { ChangeOptions } from "../../src/decode/change_stream.ts";
import type { Source } from "./decoding.ts";

/** A change without its position. Only `logical` has the long values of an old row that did not change. */
export function wordingOf(change: Change) {
  if (change.action === "message") return `message ${change.prefix} ${change.content}`;
  const row = "row" in change ? change.row : undefined;
  const list = (values) =>
    [...values ?? []].map(([name, value]) =>
      `${name}=${row?.get(name) === UNCHANGED ? "unchanged" : JSON.stringify(value)}`
    );
  const flag = change["isByDdl"] || change["isRewritten"] ? "!" : "";
  return `${change.action}${flag} ${change.schema}.${change.table} ` +
    `old(${list(change["old"])}) new(${list(row)})`;
}

/** Each transaction's changes, and then `commit`. A partitioned table's own truncate is left out. */
export async function wordedChanges(source: Source, options: Partial<ChangeOptions> = {}) {
  const lines: string[] = [];
  for await (const batch of await source.batches(options)) {
    for (const change of batch) if (change["shape"]?.kind !== "p") lines.push(wordingOf(change));
    if (batch.isLast && lines.length > 0 && lines.at(-1) !== "commit") lines.push("commit");
  }
  return lines;
}

function assertSameLines(ours: string[], theirs: string[]) {
  for (const [index, line] of theirs.entries()) assert.equal(ours[index], line);
  assert.equal(ours.length, theirs.length);
}

/** Compares through the library, which follows pages from the start. Returns the lines. */
export async function assertSameChanges(replica: Source, logical: Source, options = {}) {
  const lines = await wordedChanges(replica, options);
  assertSameLines(lines, await wordedChanges(logical, options));
  return lines;
}

/** Compares through `changes`, which goes back for pages when it first needs one. */
export async function assertSamePrinted(replica: Source, logical: Source, options = {}) {
  const printed = async (source: Source) => {
    const { lines } = await source.print({ "include-xids": false }, options);
    const lacksValues = (line: string, index: number) =>
      line.includes("\t_action\treplace\t") && lines[index + 1].includes("\t_unchanged\t");
    return lines.filter((line, index) => !lacksValues(line, index));
  };
  assertSameLines(await printed(replica), await printed(logical));
}
