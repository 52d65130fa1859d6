// Messages are written for a stream from a server. These functions fit them to a run that has none.

import { type Log, WalsieveError } from "../src/base/errors.ts";
import { LOG, warn } from "./messages.ts";

export const OFFLINE_LOG: Log = {
  ...LOG,
  warn: ({ code, message }) => warn({ code, message: adviceOffline(message) }),
};

/** @param hasCatalog Whether a state folder has taken its catalog, and would ignore another. */
export function explainOffline(error: unknown, hasCatalog = false): unknown {
  if (!(error instanceof WalsieveError) || error.code === "USAGE") return error;
  const needsDrop = hasCatalog && /\b(a catalog|snapshot)/.test(error.remedy);
  const remedy = adviceOffline(error.remedy) +
    (needsDrop ? ". A state takes another --catalog only after `walsieve drop`" : "");
  return new WalsieveError(error.code, error.message, remedy, error.position, { cause: error });
}

function adviceOffline(text: string): string {
  const fitted = text.replace("A stream needs --initial-load then", "Give it a new --catalog then");
  const isForServer = fitted.includes("--initial-load") && !fitted.includes("--source");
  return isForServer ? `${fitted} (loading rows takes --source or --load-backup)` : fitted;
}
