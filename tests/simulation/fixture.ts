// Reads fixtures/simulation, which tools/simulation_fixture.ts makes.

import { gunzipSync } from "node:zlib";
import type { TimelineEntry } from "../../src/archive/timelines.ts";
import type { Lsn } from "../../src/wal/lsn.ts";
import { fromRoot } from "../../tools/root.ts";

/** A transaction that changes table `t`, as test_decoding gave it. */
export interface Commit {
  readonly xid: number;
  readonly endLsn: Lsn;
  readonly changes: readonly string[];
}

/** All that one server has written, with the part that it shares with the primary. */
export interface Recording {
  readonly name: string;
  readonly timelines: readonly TimelineEntry[];
  /** It starts at {@link START_LSN}. */
  readonly wal: Uint8Array;
  /** Where its own WAL ended after each statement. */
  readonly flushes: readonly Lsn[];
  readonly commits: readonly Commit[];
}

const read = (name: string) =>
  gunzipSync(Deno.readFileSync(fromRoot(`fixtures/simulation/${name}.gz`)));

const { startLsn, servers } = JSON.parse(read("servers.json").toString());

export const SNAPSHOT = read("snapshot");
export const START_LSN = BigInt(startLsn);

/** Each promoted server forks from the primary at a point of its own. */
export const [PRIMARY, ...PROMOTED]: Recording[] = servers.map((server) => ({
  name: server.name,
  timelines: [
    { timeline: 1, fromLsn: 0n },
    ...server.forkLsn ? [{ timeline: 2, fromLsn: BigInt(server.forkLsn) }] : [],
  ],
  wal: new Uint8Array(read(`${server.name}.wal`)),
  flushes: server.flushes.map(BigInt),
  commits: server.commits.map((commit) => ({ ...commit, endLsn: BigInt(commit.endLsn) })),
}));
