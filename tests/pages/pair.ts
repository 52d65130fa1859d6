// A source at wal_level=replica and a twin at logical, which are given the same SQL.

import assert from "node:assert/strict";
import type { ClusterOptions } from "../../tools/postgres/cluster.ts";
import { decodedCommits } from "../../tools/regress/commits.ts";
import { BIG, Source } from "../support/decoding.ts";
import { variantFor } from "../support/majors.ts";
import { assertSameChanges, assertSamePrinted } from "../support/twins.ts";
import { rotateCompression } from "./compression.ts";

export class Pair implements AsyncDisposable {
  constructor(readonly replica: Source, readonly logical: Source) {}

  static async create(major: number, setUp: string, settings: ClusterOptions["settings"] = {}) {
    const [replica, logical] = await Promise.all([
      Source.create(major, {
        hasChecksums: variantFor(major, [true, false]),
        settings: { ...settings, wal_level: "replica" },
      }),
      Source.create(major, { settings }),
    ]);
    const pair = new Pair(replica, logical);
    await rotateCompression(replica.cluster);
    await pair.sql(BIG + setUp);
    await Promise.all([replica.takeSnapshot(), logical.attach()]);
    return pair;
  }

  each<Result>(work: (source: Source) => Promise<Result>) {
    return Promise.all([work(this.replica), work(this.logical)]);
  }

  sql(script: string) {
    return this.each((source) => source.sql(script));
  }

  /** A function that runs SQL in one session on each. */
  async session() {
    const sessions = await this.each((source) => source.session());
    return (script: string) => Promise.all(sessions.map((session) => session.query(script)));
  }

  /** Compares the twin with test_decoding, and the source with the twin. Returns the source's lines. */
  async assertSame() {
    await this.logical.assertEqualsTestDecoding();
    await assertSamePrinted(this.replica, this.logical);
    await assertSameChanges(this.replica, this.logical, { oldRows: true, memoryBytes: 100_000 });
    // These have the names of types.
    const [ours, theirs] = await this.each(({ cluster: { archive, major }, snapshot }) =>
      Array.fromAsync(decodedCommits(archive, snapshot, major))
    );
    const lines = ours.flatMap(({ lines }) => lines);
    const expected = theirs.flatMap(({ atReplica }) => atReplica);
    for (const [index, line] of expected.entries()) assert.equal(lines[index], line);
    assert.equal(lines.length, expected.length);
    return lines;
  }

  async [Symbol.asyncDispose]() {
    await this.each((source) => source[Symbol.asyncDispose]());
  }
}
