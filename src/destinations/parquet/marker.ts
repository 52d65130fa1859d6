// The file that says whose a database's folder is, so that two runs cannot mix their files. It is read
// again before each group of files is published.

import { WalsieveError } from "../../base/errors.ts";
import { INTEGER, parseJson, v } from "../../base/json.ts";
import { PROCESS_ID } from "../../fs/pending_file.ts";
import type { Lake } from "./lake.ts";

/** Hive, Spark and Trino pass over a file whose name starts with an underscore. */
const NAME = "_walsieve.json";

const MARKER = v.object({
  version: v.literal(1),
  owner: v.string(),
  /** The last process that has published files. */
  process: v.string(),
  /** For a stream: how many changes its cursor had counted by then. */
  changes: INTEGER,
});

export interface Claim {
  /** Names all that decides which rows the files have. */
  readonly owner: string;
  /** Whether an earlier run of the owner is known to have written the marker. */
  readonly hasMarker: boolean;
  readonly changeCount: number;
}

export class Marker {
  /** Whether the folder is known to have our marker. */
  isWritten: boolean;
  /** The process that the marker named when this run began. */
  #predecessor: string | undefined;

  constructor(private readonly lake: Lake, private readonly claim: Claim) {
    this.isWritten = claim.hasMarker;
  }

  /** At the start of a run: refuses a folder that is not ours. It changes nothing. */
  async check(): Promise<void> {
    const found = await this.#read();
    if (found && found.changes > this.claim.changeCount) {
      throw this.#fault(
        "has changes from after this state's cursor, as when a state is restored from a copy",
        "Use the newest copy of the state, or start afresh with `walsieve drop` and another folder",
      );
    }
    const [other] = found ? [] : await this.lake.namesIn();
    if (other !== undefined) throw this.#notOurs(`holds ${other}, and no ${NAME}`);
    this.#predecessor = found?.process;
  }

  /** Takes the folder for this process, unless another has taken it since {@link check}. */
  async renew(changeCount: number): Promise<void> {
    const found = await this.#read();
    if (found && found.process !== PROCESS_ID && found.process !== this.#predecessor) {
      throw this.#takenOver();
    }
    const { owner } = this.claim;
    const changes = Math.max(changeCount, found?.changes ?? 0);
    const text = JSON.stringify({ version: 1, owner, process: PROCESS_ID, changes });
    const isWritten = await this.lake.write(NAME, new TextEncoder().encode(`${text}\n`), !found);
    // Someone was quicker, and reading the marker again tells who.
    if (!isWritten) await this.renew(changeCount);
    this.isWritten = true;
  }

  /** Throws if another process has taken the folder since {@link renew}. */
  async requireHeld(): Promise<void> {
    if ((await this.#read())?.process !== PROCESS_ID) throw this.#takenOver();
  }

  async #read(): Promise<v.InferOutput<typeof MARKER> | undefined> {
    const bytes = await this.lake.read(NAME);
    if (!bytes && this.isWritten) {
      throw this.#fault(
        `has lost its ${NAME}, and so perhaps the earlier files of this stream`,
        "Mount the volume, or give --parquet the folder that has them. " +
          "To start afresh, run `walsieve drop`",
      );
    }
    const found = bytes && this.#parse(bytes);
    if (found && found.owner !== this.claim.owner) {
      throw this.#notOurs(`has another owner: expected ${this.claim.owner}, found ${found.owner}`);
    }
    return found;
  }

  #parse(bytes: Uint8Array): v.InferOutput<typeof MARKER> {
    try {
      return parseJson(bytes, MARKER);
    } catch (error) {
      throw this.#notOurs(`has a ${NAME} that cannot be read (${(error as Error).message})`);
    }
  }

  #takenOver(): WalsieveError {
    return this.#fault("has been taken over by another process", "Let only one run write to it");
  }

  #notOurs(problem: string): WalsieveError {
    return this.#fault(problem, "Give --parquet another folder, or move this one away");
  }

  #fault(problem: string, remedy: string): WalsieveError {
    return new WalsieveError("PARQUET_FOLDER", `Folder ${this.lake.location} ${problem}`, remedy);
  }
}
