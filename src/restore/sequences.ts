// The value of each sequence as a recovery would leave it: the last that was logged, or the backup's.

import { viewOf } from "../base/bytes.ts";
import { PAGE_HEADER_BYTES, PageField } from "../heap/page.ts";
import { hasRightChecksum } from "../seed/page_checksum.ts";
import { restoreImage } from "../wal/image.ts";
import { PAGE_BYTES } from "../wal/page.ts";
import { Fork, type Locator, type RecordReader } from "../wal/record.ts";
import type { DbaseCreateFileCopy } from "../wal/records/database.ts";
import {
  readSequenceLog,
  readSequenceTuple,
  SequenceTuple,
  type SequenceValue,
  XLOG_SEQ_LOG,
} from "../wal/records/sequence.ts";
import { Rmgr } from "../wal/rmgr.ts";
import type { BackupFile } from "./backup_file.ts";
import { LocatorMap } from "./locator_map.ts";

/** `SEQ_MAGIC`, which is all that a sequence's page has in its special space. */
const MAGIC = 0x1717;
const SPECIAL_OFFSET = PAGE_BYTES - 8;

/** By file, the last value in the WAL. */
export class LoggedSequences extends LocatorMap<SequenceValue> {
  /** Takes any record that has a block. */
  observe(record: RecordReader): void {
    const [block] = record.blocks;
    if (block.block !== 0 || block.fork !== Fork.main) return;
    if (record.is(Rmgr.sequence, XLOG_SEQ_LOG)) {
      const { locator, value } = readSequenceLog(record);
      this.set(locator, value);
    } else if (record.rmid === Rmgr.xlog && block.imageBytes > 0) {
      // CREATE DATABASE logs the pages that it copies.
      const value = valueOnPage(restoreImage(record, block));
      if (value) this.set(block, value);
    }
  }

  copyFolder({ srcTablespaceId, srcDbId, tablespaceId, dbId }: DbaseCreateFileCopy): void {
    const inFolder = (tablespace: number, database: number): [Locator, SequenceValue][] =>
      this.entries().filter(([file]) =>
        file.tablespace === tablespace && file.database === database
      );
    for (const [file] of inFolder(tablespaceId, dbId)) this.delete(file);
    for (const [file, value] of inFolder(srcTablespaceId, srcDbId)) {
      this.set({ ...file, tablespace: tablespaceId, database: dbId }, value);
    }
  }
}

/** For a sequence that has no record since the backup began. Its page was then not written to. */
export function valueInBackup(file: BackupFile): SequenceValue {
  const page = new Uint8Array(PAGE_BYTES);
  if (file.blockCount > 0) file.read(0, page);
  if (file.folder.control.hasChecksums && !hasRightChecksum(page, 0)) {
    throw file.damaged(0, "a right checksum", "a wrong one");
  }
  const value = valueOnPage(page);
  if (!value) throw file.damaged(0, "a sequence's page", "something else");
  return value;
}

function valueOnPage(page: Uint8Array): SequenceValue | undefined {
  const view = viewOf(page);
  const tuple = view.getUint32(PAGE_HEADER_BYTES, true) & 0x7fff;
  const isSequence = view.getUint16(PageField.special, true) === SPECIAL_OFFSET &&
    view.getUint32(SPECIAL_OFFSET, true) === MAGIC &&
    tuple > PAGE_HEADER_BYTES && tuple + SequenceTuple.bytes <= SPECIAL_OFFSET;
  return isSequence ? readSequenceTuple(view, tuple) : undefined;
}
