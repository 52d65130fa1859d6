import { WalsieveError } from "../base/errors.ts";
import type { Lsn } from "../wal/lsn.ts";

const strictDecoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

/** Throws VALUE_ENCODING, at this position, rather than replace what is not UTF-8. */
export function decodeUtf8(bytes: Uint8Array, lsn?: Lsn): string {
  try {
    return strictDecoder.decode(bytes);
  } catch {
    const message = "Expected text in UTF-8, found other bytes";
    const remedy = "Pipe the batches to a format's stream, which passes bytes on as they are";
    throw new WalsieveError("VALUE_ENCODING", message, remedy, { lsn });
  }
}
