// The error for a row whose page the WAL has not shown. It says which WAL or setting is needed.

import type { WalsieveError } from "../../base/errors.ts";
import type { TableShape } from "../../catalog/shape.ts";
import { formatLsn, type Lsn } from "../../wal/lsn.ts";
import type { RecordReader } from "../../wal/record.ts";
import { segmentName } from "../../wal/segment_name.ts";
import { labelOf } from "../row_text.ts";

/** What is known of the WAL that the pages come from. */
export interface PageHistory {
  /** The redo point of the last checkpoint, if that is known. */
  readonly redoLsn: Lsn | undefined;
  /** Where the WAL starts that has been redone. */
  readonly startLsn: Lsn | undefined;
  /** Whether `full_page_writes` has been off since that checkpoint. */
  readonly lacksImages: boolean;
  /** Whether pages were passed over that have come to be needed, in WAL that cannot be read again. */
  readonly hasMissedPages: boolean;
  readonly isLogical: boolean;
}

export function missingPage(
  record: RecordReader,
  shape: TableShape,
  block: number,
  history: PageHistory,
): WalsieveError {
  const [cause, remedy] = explain(record, history);
  const page = shape.owner ? "TOAST block" : "block";
  const otherwise = history.isLogical
    ? "To go on with no more than each table's replica identity, pass --no-old-rows"
    : "A stream that cannot get this WAL must start afresh, with `walsieve drop` and --initial-load";
  return record.fault(
    "PAGE_MISSING",
    `A changed row of table ${labelOf(shape.owner ?? shape)} is on ${page} ${block}, ` +
      `of which the WAL that was read has no image: ${cause}`,
    `${remedy}. ${otherwise}`,
  );
}

function explain(
  record: RecordReader,
  { redoLsn, startLsn = record.lsn, lacksImages, hasMissedPages }: PageHistory,
): [cause: string, remedy: string] {
  const { timeline, cluster } = record.batch;
  const segmentOf = (lsn: Lsn): string => segmentName(timeline, lsn, cluster.segmentBytes);
  if (lacksImages) {
    return [
      "the source had full_page_writes=off",
      "Set full_page_writes=on and run CHECKPOINT. The changes after that can be read, with a new snapshot",
    ];
  }
  if (hasMissedPages) {
    return [
      "its pages were not followed while it had a key or was not chosen, and a pipe cannot be read again",
      "Name the WAL's files, or pass --old-rows and choose every table, so that all pages are followed",
    ];
  }
  if (redoLsn !== undefined && redoLsn < startLsn) {
    return [
      `the last checkpoint began at ${formatLsn(redoLsn)}, but pages were followed only from ` +
      `${formatLsn(startLsn)} on`,
      `Give the WAL from segment ${segmentOf(redoLsn)} on, as files or with --archive`,
    ];
  }
  return [
    `pages were followed from ${formatLsn(startLsn)} on, and it was last logged whole before that`,
    `Give the WAL from before segment ${segmentOf(startLsn)} too, as files or with --archive, ` +
    "back to the start of an earlier checkpoint",
  ];
}
