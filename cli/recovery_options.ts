// The options of the commands that look back at commits: where the WAL and the catalog come from,
// and which commits are wanted.

import { usageError } from "../src/base/errors.ts";
import type { CommitRange } from "../src/decode/decode_options.ts";
import type { Evidence } from "../src/recover/evidence.ts";
import type { EvidenceRequest } from "../src/recover/gather.ts";
import type { Lsn } from "../src/wal/lsn.ts";
import { type Command, InvalidArgumentError } from "./commander.ts";
import { chooseDatabase, parseDatabase } from "./database_option.ts";
import {
  type InputFlags,
  inputOptions,
  parseMoneyDigits,
  parsePath,
  parsePosition,
  withInputOptions,
} from "./input_options.ts";
import { LOG, omitWarning } from "./messages.ts";
import { cleanUpOnSignal } from "./signals.ts";
import { parseTime } from "./times.ts";

/** The xids below this are PostgreSQL's own: the invalid, the bootstrap and the frozen one. */
const FIRST_NORMAL_XID = 3;

export interface RecoveryFlags extends InputFlags {
  source?: string;
  copyDir?: string;
  dbname?: string;
  moneyDigits?: number;
  startpos?: Lsn;
  endpos?: Lsn;
  startTime?: bigint;
  endTime?: bigint;
  /** The `--xid` of a command that has one. No earlier WAL is read than these transactions need. */
  xid?: readonly number[];
}

export function withRecoveryOptions(command: Command): Command {
  return withInputOptions(command)
    .option("--source <conn>", "a server, for the WAL that it still has and for its catalog")
    .option(
      "--copy-dir <dir>",
      "where --source keeps its copy of the WAL (default: ~/.local/state/walsieve)",
      parsePath,
    )
    .option(
      "--dbname <db>",
      "the database, by name or OID (default: the source's or the catalog's)",
      onlyDatabase,
    )
    .option("--startpos <lsn>", "only commits at or after this LSN", parsePosition)
    .option("--endpos <lsn>", "only commits at or before this LSN", parsePosition)
    .option(
      "--start-time <time>",
      'only commits at or after this time: with its zone, or as "10 minutes ago"',
      parseTime,
    )
    .option("--end-time <time>", "only commits at or before this time", parseTime)
    .option(
      "--money-digits <n>",
      "the fraction digits of money, where the catalog does not have them",
      parseMoneyDigits,
    );
}

/** Throws unless the evidence covers the whole range. */
export async function openEvidence(
  paths: string[],
  flags: RecoveryFlags,
  options: Pick<EvidenceRequest, "startsAtCatalog"> = {},
): Promise<Evidence> {
  const [evidence] = await Array.fromAsync(gather(paths, flags, options));
  return evidence;
}

/** Gives what there is of the range: one result for each part of the WAL between two gaps. */
export function openEvidenceInParts(
  paths: string[],
  flags: RecoveryFlags,
): AsyncGenerator<Evidence, void> {
  return gather(paths, flags, { acceptsParts: true });
}

async function* gather(
  paths: string[],
  flags: RecoveryFlags,
  options: Partial<EvidenceRequest>,
): AsyncGenerator<Evidence, void> {
  const range = checkRecoveryFlags(flags);
  const { source, copyDir, catalog, moneyDigits, xid: xids } = flags;
  const input = inputOptions(paths, flags, source !== undefined);
  const database = parseDatabase(flags.dbname);
  // A running server has often flushed only the start of its last record.
  if (source !== undefined) omitWarning("WAL_TRAILING_FRAGMENT");
  const { gatherEvidence } = await import("../src/recover/gather.ts");
  const request = { input, source, copyDir, catalog, database, moneyDigits, range, xids, log: LOG };
  const parts = gatherEvidence({ ...request, ...options });
  // Only copying writes temporary files, and it is over once the first part has come.
  const release = source === undefined ? undefined : cleanUpOnSignal();
  for (let step = await parts.next().finally(release); !step.done; step = await parts.next()) {
    const part = step.value;
    // The server may know of a database that the WAL goes on to create.
    const isSettled = source !== undefined && typeof part.database === "number";
    yield {
      ...part,
      database: isSettled ? part.database : chooseDatabase(part.catalog, part.database),
    };
  }
}

/** Throws if the flags cannot work, before anything is read. Returns their range. */
export function checkRecoveryFlags(flags: RecoveryFlags): CommitRange {
  const [startLsn, endLsn] = [flags.startpos || undefined, flags.endpos || undefined];
  const { startTime, endTime } = flags;
  if (flags.copyDir !== undefined && flags.source === undefined) {
    throw usageError("--copy-dir is for the WAL of --source", "Pass --source, or leave it out");
  }
  if (flags.catalog === undefined && flags.source === undefined) {
    throw usageError(
      "Rows cannot be read without their tables' definitions",
      "Pass --catalog with a snapshot, a base backup or a stopped data directory. Or, to read from " +
        "a running server, pass --source dbname=NAME",
    );
  }
  if (isBackwards(startLsn, endLsn) || isBackwards(startTime, endTime)) {
    throw usageError("The range ends before it starts", "Swap its limits");
  }
  return { startLsn, endLsn, startTime, endTime };
}

function isBackwards(start: bigint | undefined, end: bigint | undefined): boolean {
  return start !== undefined && end !== undefined && start > end;
}

/** `stream` takes several, so a second one must not replace the first in silence. */
export function onlyDatabase(text: string, earlier: string | undefined): string {
  if (earlier === undefined || earlier === text) return text;
  throw new InvalidArgumentError("This command takes one database. Run it once for each.");
}

/** `pg_current_xact_id()` puts an epoch above the 32 bits that the WAL has. */
export function parseXid(text: string): number {
  const xid = /^\d{1,19}$/.test(text.trim()) ? Number(BigInt.asUintN(32, BigInt(text))) : 0;
  if (xid < FIRST_NORMAL_XID) throw new InvalidArgumentError("Expected a transaction id.");
  return xid;
}
