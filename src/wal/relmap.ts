import { viewOf } from "../base/bytes.ts";
import { crc32c } from "./crc32c.ts";
import type { Layout } from "./layouts.ts";

const RELMAP_MAGIC = 0x592717;

/**
 * Parses a `pg_filenode.map`, from disk or from a WAL record, into file numbers by catalog OID.
 * Returns undefined if its size, magic or checksum is wrong.
 */
export function readRelationMap(
  bytes: Uint8Array,
  layout: Layout,
): Map<number, number> | undefined {
  if (bytes.length !== layout.relmapBytes) return undefined;
  const view = viewOf(bytes);
  // The checksum follows the last pair. In 15, four bytes of padding follow it.
  const crcOffset = (bytes.length - 4) & ~7;
  const end = 8 + view.getUint32(4, true) * 8;
  if (view.getUint32(0, true) !== RELMAP_MAGIC || end > crcOffset) return undefined;
  if (crc32c(bytes.subarray(0, crcOffset)) !== view.getUint32(crcOffset, true)) return undefined;
  const map = new Map<number, number>();
  for (let at = 8; at < end; at += 8) {
    map.set(view.getUint32(at, true), view.getUint32(at + 4, true));
  }
  return map;
}
