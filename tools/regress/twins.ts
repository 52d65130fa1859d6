// Runs one suite on a source at wal_level=replica, and judges its changes by test_decoding on a twin.
//
// Some scripts write other rows on each run. A third server, the witness, shows which: it is at logical
// too, and a transaction counts as deterministic if our changes there equal the twin's.

import { takeSnapshot } from "../../src/commands/snapshot.ts";
import type { Cluster } from "../postgres/cluster.ts";
import { type ChangeCounts, checkedCommits, placeOf, reportFault } from "./changes.ts";
import {
  type Commit,
  type DecodedCommit,
  decodedCommits,
  dumpSlot,
  pluginCommits,
  SLOT,
} from "./commits.ts";
import { compareLines, type Report } from "./differences.ts";
import { DATABASE, runScripts } from "./source.ts";
import type { Suite } from "./suite.ts";

/** Autovacuum would move rows and change plans at other moments on each. */
export const TWIN_SETTINGS = { autovacuum: "off" } as const;

export interface Twins {
  readonly source: Cluster;
  readonly twin: Cluster;
  readonly witness: Cluster;
}

/** The transactions and lines of {@link ChangeCounts} are those that were compared in full. */
export interface TwinCounts extends ChangeCounts {
  failedStatements: number;
  /** By script, what is not deterministic. */
  readonly varying: Map<string, { transactions: number; lines: number }>;
}

const MARKER = "walsieve_regress_script";
const SCRIPTS_PER_CHECKPOINT = 4;

export async function runTwins(twins: Twins, suite: Suite, report: Report): Promise<TwinCounts> {
  const { source, twin, witness } = twins;
  const snapshotOf = ({ folder }: Cluster): string => `${folder}/snapshot`;
  const dump = `${twin.folder}/plugin.txt`;
  await twin.sql(`SELECT pg_create_logical_replication_slot('${SLOT}', 'test_decoding')`, DATABASE);
  const [failedStatements] = await Promise.all([source, twin, witness].map(async (server) => {
    await takeSnapshot(server.conninfo(DATABASE), snapshotOf(server), { force: false });
    const failures = await runScripts(server, suite, prologue);
    await server.switchWal();
    return failures;
  }));
  await dumpSlot(twin, dump);

  const counts: TwinCounts = {
    failedStatements,
    transactions: 0,
    pluginLines: 0,
    printedLines: 0,
    varying: new Map(),
  };
  const { major, archive } = source;
  const ours = byScript(
    checkedCommits({ major, archive, snapshot: snapshotOf(source) }, counts, report),
  );
  const witnessed = byScript(decodedCommits(witness.archive, snapshotOf(witness), major));
  const plugin = byScript(pluginCommits(dump));
  try {
    for (const { name } of suite.scripts) {
      const commits = {
        ours: (await ours.next()).value ?? [],
        witnessed: (await witnessed.next()).value ?? [],
        plugin: (await plugin.next()).value ?? [],
      };
      compareScript(name, commits, counts, report);
    }
  } catch (error) {
    reportFault(error, report);
  } finally {
    for (const each of [ours, witnessed, plugin]) await each.return();
  }
  return counts;
}

/** Marks the script's start in the WAL. Checkpoints make rows come from images as well as from records. */
function prologue(index: number): string {
  const checkpoint = index % SCRIPTS_PER_CHECKPOINT === 1 ? "CHECKPOINT;" : "";
  return `${checkpoint} SELECT setseed(0), pg_logical_emit_message(true, '${MARKER}', '');`;
}

async function* byScript<Each extends Commit>(
  commits: AsyncIterable<Each>,
): AsyncGenerator<Each[], void> {
  let script: Each[] | undefined;
  for await (const commit of commits) {
    if (commit.lines[0].startsWith(`message: transactional: 1 prefix: ${MARKER},`)) {
      if (script) yield script;
      script = [];
    } else script?.push(commit);
  }
  if (script) yield script;
}

interface ScriptCommits {
  readonly ours: readonly DecodedCommit[];
  readonly witnessed: readonly DecodedCommit[];
  readonly plugin: readonly Commit[];
}

function compareScript(
  name: string,
  { ours, witnessed, plugin }: ScriptCommits,
  counts: TwinCounts,
  report: Report,
): void {
  const leaveOut = ({ lines }: Commit): void => {
    const sum = counts.varying.get(name) ?? { transactions: 0, lines: 0 };
    counts.varying.set(name, {
      transactions: sum.transactions + 1,
      lines: sum.lines + lines.length,
    });
  };
  // Nothing then says which transaction is which.
  if (witnessed.length !== plugin.length) return plugin.forEach(leaveOut);
  const expectedCount = witnessed.filter(({ atReplica }) => atReplica.length > 0).length;
  if (ours.length !== expectedCount) {
    report(`${name}: expected ${expectedCount} transactions, found ${ours.length}`);
  }
  let next = 0;
  let isInStep = true;
  const reportFirst: Report = (difference) => {
    if (isInStep) report(difference);
    isInStep = ours.length === expectedCount;
  };
  for (const [index, theirs] of plugin.entries()) {
    const { lines, atReplica } = witnessed[index];
    const found = atReplica.length > 0 ? ours[next++] : undefined;
    const place = found ? `${name}: ${placeOf(found)}` : name;
    if (areEqual(lines, theirs.lines)) {
      compareLines(place, atReplica, found?.lines ?? [], reportFirst);
      counts.transactions++;
      counts.pluginLines += lines.length;
      continue;
    }
    leaveOut(theirs);
    if (!areEqual(actionsOf(lines), actionsOf(theirs.lines))) continue;
    compareLines(place, actionsOf(atReplica), actionsOf(found?.lines ?? []), reportFirst);
  }
}

/** Each line up to its values. */
function actionsOf(lines: readonly string[]): string[] {
  return lines.map((line) => /^table .*?: [A-Z]+/s.exec(line)?.[0] ?? "message");
}

function areEqual(a: readonly string[], b: readonly string[]): boolean {
  return a.length === b.length && a.every((line, index) => line === b[index]);
}
