// Records of the Btree resource manager (nbtxlog.h).

import type { Locator, RecordReader } from "../record.ts";

/** Reads `xl_btree_reuse_page`, which names its index without a block reference. */
export function readBtreeReusePage(record: RecordReader): { readonly locator: Locator } {
  return { locator: record.mainLocator(0) };
}
