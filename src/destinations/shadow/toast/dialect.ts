// The interface of the two ways to read values from the shadow: plain SQL and the module. The pool that
// calls them opens connections, waits for replay, and retries.

import { WalsieveError } from "../../../base/errors.ts";
import { REBUILD_SHADOW } from "../remedies.ts";
import type { Connection } from "../../../pg/connection.ts";
import type { Wanted } from "../../../toast/value_reader.ts";

/** A value of a base type, with no varlena header and not compressed. */
export interface Datum {
  readonly typeOid: number;
  readonly bytes: Uint8Array;
}

export interface Dialect {
  /** Throws unless a new session can be used. */
  probe(connection: Connection): Promise<void>;
  /** Fills every target from one TOAST table, or throws. The ids are distinct. */
  fetch(connection: Connection, relationId: number, values: readonly Wanted[]): Promise<void>;
  /** The text of each value, in the database's encoding. */
  render?(connection: Connection, values: readonly Datum[]): Promise<Uint8Array[]>;
  /** The shadow's relations may have been renamed or replaced. */
  forget?(): void;
}

export function unreadable(relationId: number, problem: string, cause?: unknown): WalsieveError {
  return new WalsieveError(
    "TOAST_UNREADABLE",
    `Cannot read a value of TOAST table ${relationId} from the shadow: ${problem}`,
    "Check the table on the source with amcheck. If it is sound, the shadow is damaged: " +
      REBUILD_SHADOW,
    {},
    { cause },
  );
}
