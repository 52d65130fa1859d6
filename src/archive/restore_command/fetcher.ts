// Fetches files with a restore command, by PostgreSQL's rules (`RestoreArchivedFile`), and keeps the
// last few. Each is unlinked as soon as it has come, so it takes disk only while we hold it open.

import { clock } from "../../base/clock.ts";
import { assert, WalsieveError } from "../../base/errors.ts";
import { readAt, unlessMissing } from "../../fs/files.ts";
import { attemptIo } from "../../fs/io_error.ts";
import { LONG_HEADER_BYTES, readSegmentHeader } from "../../wal/page.ts";
import { segmentName } from "../../wal/segment_name.ts";
import { expandCommand, isPlainWord } from "./command_line.ts";
import { type Outcome, Shell } from "./shell.ts";

const KEPT_FILES = 6;
/** A higher status means that the shell could not run the command, or that a signal ended it. */
const MAX_ORDINARY_STATUS = 125;
/** A missing file is asked for ever less often, down to PostgreSQL's `wal_retrieve_retry_interval`. */
const RETRY_MILLISECONDS = { least: 250, most: 5000 };
/** Otherwise WAL-G answers each probe by fetching the ten segments after it, and keeps them. */
const NO_PREFETCH = "export WALG_DOWNLOAD_CONCURRENCY=1; ";

/** A file that the command has given. It stays readable until every holder has released it. */
export class FetchedFile {
  readonly bytes: number;
  /** Its segment size, if it is all of the segment that it is named for. */
  readonly segmentBytes: number | undefined;
  #holders = 1;

  constructor(readonly name: string, private readonly file: Deno.FsFile) {
    this.bytes = file.statSync().size;
    this.segmentBytes = this.#checkSegment();
  }

  /** Reads `length` bytes, or fewer at the end. */
  readAt(offset: number, length: number): Uint8Array {
    return readAt(this.file, this.name, offset, length);
  }

  hold(): void {
    this.#holders++;
  }

  release(): void {
    if (--this.#holders === 0) this.file.close();
  }

  #checkSegment(): number | undefined {
    try {
      const header = readSegmentHeader(this.readAt(0, LONG_HEADER_BYTES));
      const { segmentBytes } = header.cluster;
      // A timeline's first segment starts with its parent's pages, so only the positions compare.
      const isNamed = segmentName(0, header.address, segmentBytes).slice(8) === this.name.slice(8);
      return isNamed && this.bytes === segmentBytes ? segmentBytes : undefined;
    } catch (error) {
      // Its reader will say what is wrong with it.
      if (error instanceof WalsieveError) return undefined;
      throw error;
    }
  }
}

/** A name for which the command last gave no file, or no whole segment. */
interface Doubt {
  readonly since: number;
  readonly checkedAt: number;
  /** Why there was no file. */
  readonly failure?: string;
  /** The size of the file that there was. */
  readonly bytes?: number;
}

export interface FetcherOptions {
  /** The archive grows, so a missing or unfinished file is asked for again after a while. */
  readonly waits?: boolean;
  /** Told of each file that the command does not give. */
  readonly onMissing?: (name: string, failure: string) => void;
}

/**
 * A `probe` is out of order. A `read` is not, and a `retry` is a read that does not take an earlier
 * failure for an answer.
 */
export type Purpose = "probe" | "read" | "retry";

export class Fetcher {
  readonly #command: string;
  readonly #options: FetcherOptions;
  /** The least recently used comes first. */
  readonly #kept = new Map<string, FetchedFile>();
  readonly #doubts = new Map<string, Doubt>();
  #shell: Shell | undefined;
  #turn: Promise<unknown> = Promise.resolve();
  #isClosed = false;

  constructor(command: string, options: FetcherOptions) {
    this.#command = command;
    this.#options = options;
  }

  /** The names for which the command last gave no file, or no whole segment. */
  get doubtful(): string[] {
    return [...this.#doubts.keys()];
  }

  /** Why the command last gave no file of this name, if it gave none. */
  failureOf(name: string): string | undefined {
    return this.#doubts.get(name)?.failure;
  }

  /** The size of what the command last gave under this name, if that was no whole segment. */
  oddSizeOf(name: string): number | undefined {
    return this.#doubts.get(name)?.bytes;
  }

  /** Undefined if the archive does not have the file. The caller releases it. */
  fetch(name: string, purpose: Purpose): Promise<FetchedFile | undefined> {
    const result = this.#turn.then(() => this.#fetch(name, purpose));
    this.#turn = result.catch(() => {});
    return result;
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    for (const name of this.#kept.keys()) this.#forget(name);
    await this.#shell?.close();
  }

  async #fetch(name: string, purpose: Purpose): Promise<FetchedFile | undefined> {
    const doubt = this.#doubts.get(name);
    if (doubt && (purpose === "retry" || this.#isDue(doubt))) this.#forget(name);
    else if (doubt?.failure !== undefined) return undefined;
    const file = this.#kept.get(name) ?? await this.#run(name, purpose);
    if (!file) return undefined;
    this.#kept.delete(name);
    this.#kept.set(name, file);
    if (this.#kept.size > KEPT_FILES) this.#forget(this.#kept.keys().next().value!);
    file.hold();
    return file;
  }

  #isDue({ since, checkedAt }: Doubt): boolean {
    const { least, most } = RETRY_MILLISECONDS;
    const interval = Math.min(most, Math.max(least, (checkedAt - since) / 4));
    return this.#options.waits === true && clock.now() >= checkedAt + interval;
  }

  #forget(name: string): void {
    this.#kept.get(name)?.release();
    this.#kept.delete(name);
  }

  async #run(name: string, purpose: Purpose): Promise<FetchedFile | undefined> {
    if (this.#isClosed) throw fault(name, { status: undefined, output: "" });
    const shell = this.#shell ??= new Shell();
    const isHistory = name.endsWith(".history");
    const path = `${shell.folder}/${isHistory ? "RECOVERYHISTORY" : "RECOVERYXLOG"}`;
    assert(isPlainWord(name) && isPlainWord(path), "a name would be read as shell code");
    const prefix = purpose === "probe" ? NO_PREFETCH : "";
    const outcome = await shell.run(prefix + expandCommand(this.#command, name, path));
    const opened = attemptIo("read", path, () => takeFile(path, outcome.status === 0));
    if ((outcome.status ?? Infinity) > MAX_ORDINARY_STATUS) throw fault(name, outcome);
    const file = opened && new FetchedFile(name, opened);
    const failure = file ? undefined : describe(outcome);
    if (file && (isHistory || file.segmentBytes)) this.#doubts.delete(name);
    else {
      const checkedAt = clock.now();
      const since = this.#doubts.get(name)?.since ?? checkedAt;
      this.#doubts.set(name, { since, checkedAt, failure, bytes: file?.bytes });
    }
    if (failure !== undefined) this.#options.onMissing?.(name, failure);
    return file;
  }
}

/** Removes what the command has left at `path`, after opening it if it is wanted and is a file. */
function takeFile(path: string, isWanted: boolean): Deno.FsFile | undefined {
  const isFile = isWanted && unlessMissing(path, Deno.statSync)?.isFile;
  const file = isFile ? Deno.openSync(path) : undefined;
  unlessMissing(path, () => Deno.removeSync(path, { recursive: true }));
  return file;
}

function describe({ status, output }: Outcome): string {
  const ending = status === undefined
    ? "its shell was ended"
    : status === 0
    ? "it exited with 0 but wrote no file at %p"
    : status > 128 && status < 128 + 65
    ? `it was ended by signal ${status - 128}`
    : `it exited with ${status}`;
  return output === "" ? ending : `${ending}, saying: ${output}`;
}

function fault(name: string, outcome: Outcome): WalsieveError {
  return new WalsieveError(
    "RESTORE_COMMAND_FAILED",
    `The restore command failed on ${name}: ${describe(outcome)}`,
    "Mend the command, and run again. For a file that the archive lacks, it must exit with 1 to 125",
  );
}
