// Decides whether a page belongs to the WAL being read, is left over from the file's earlier life,
// or is damaged.

import { WalsieveError } from "../base/errors.ts";
import { hex } from "../base/bytes.ts";
import { layoutOf } from "./layouts.ts";
import { formatLsn, type Lsn } from "./lsn.ts";
import {
  type ClusterInfo,
  PageFlag,
  type PageHeader,
  RESTORE_REMEDY,
  type SegmentHeader,
} from "./page.ts";
import { segmentName } from "./segment_name.ts";

/** What the walker expects of the next page. */
export interface ExpectedPage {
  readonly cluster: ClusterInfo;
  readonly magic: number;
  readonly timeline: number;
  readonly address: Lsn;
}

export function isBlank(page: PageHeader): boolean {
  return page.magic === 0 && page.flags === 0 && page.timeline === 0 && page.address === 0n;
}

export function isCurrent(page: PageHeader, expected: ExpectedPage): boolean {
  return page.magic === expected.magic && page.address === expected.address &&
    page.timeline >= expected.timeline;
}

/** Whether the short header at `at` is current, on the same timeline, and continues as it should. */
export function isUsual(
  view: DataView,
  at: number,
  { cluster, magic, timeline }: ExpectedPage,
  address: Lsn,
  missingBytes: number,
): boolean {
  const flags = view.getUint16(at + 2, true) & ~layoutOf(cluster).pageFlags.removable;
  return view.getUint16(at, true) === magic && view.getUint32(at + 4, true) === timeline &&
    view.getBigUint64(at + 8, true) === address &&
    (missingBytes === 0
      ? flags === 0
      : flags === PageFlag.continues && view.getUint32(at + 16, true) === missingBytes);
}

/**
 * Whether the page was written before its file was recycled. Such a page is older, unless it is from
 * an abandoned timeline, and sits at the same offset in its segment.
 */
export function isStale(page: PageHeader, expected: ExpectedPage): boolean {
  return page.magic === expected.magic &&
    (page.address - expected.address) % BigInt(expected.cluster.segmentBytes) === 0n &&
    (page.address < expected.address || page.timeline < expected.timeline);
}

/** How many bytes of an earlier record the page starts with, or goes on with. */
export function continuedBytes(page: PageHeader): number {
  return page.flags & PageFlag.continues ? page.remainingBytes : 0;
}

/** Checks a current page against the record that it must continue, which lacks `missingBytes`. */
export function checkContinuation(
  page: PageHeader,
  expectedPage: ExpectedPage,
  missingBytes: number,
  opensSegment: boolean,
): void {
  const fail = (problem: string): never => {
    throw badPage(problem, page.address);
  };
  const { all, overwrites } = layoutOf(expectedPage.cluster).pageFlags;
  if (page.flags & ~all || Boolean(page.flags & PageFlag.longHeader) !== opensSegment) {
    fail(
      `expected the flags of a ${opensSegment ? "long" : "short"} header, found ` +
        `${hex(page.flags, 4)}`,
    );
  }
  const found = continuedBytes(page);
  // After a crash PostgreSQL gives up on an unfinished record and says so on the next page.
  const expected = page.flags & overwrites ? 0 : missingBytes;
  if (found === expected) return;
  if (page.timeline > expectedPage.timeline) throw unannouncedTimeline(page, expectedPage);
  fail(`expected it to continue a record with ${expected} more bytes, found ${found}`);
}

/** For a page of a newer timeline that does not hold the record with which a timeline begins. */
export function unannouncedTimeline(page: PageHeader, expected: ExpectedPage): WalsieveError {
  return new WalsieveError(
    "WAL_TIMELINE",
    `Expected timeline ${expected.timeline}, found a page of timeline ${page.timeline} ` +
      "that does not branch from it here",
    "Give the folder with its history files and the new timeline's first segment. " +
      "If there is no such timeline, the page is damaged: fetch the segment again",
    { lsn: page.address },
  );
}

/** Explains why a page is not the current one. */
export function wrongPage(page: PageHeader, expected: ExpectedPage): WalsieveError {
  const problem = page.magic !== expected.magic
    ? `expected magic ${hex(expected.magic, 4)}, found ${hex(page.magic, 4)}`
    : page.address !== expected.address
    ? `expected address ${formatLsn(expected.address)}, found ${formatLsn(page.address)}`
    : `expected timeline ${expected.timeline} or later, found ${page.timeline}`;
  return badPage(problem, expected.address);
}

/** Explains why a sound segment of the same cluster is not the next one. */
export function wrongSegment(found: SegmentHeader, expected: ExpectedPage): WalsieveError {
  const { segmentBytes } = expected.cluster;
  const wanted = segmentName(expected.timeline, expected.address, segmentBytes);
  const got = segmentName(found.timeline, found.address, segmentBytes);
  if (found.address > expected.address) return gap(wanted, got, expected.address);
  return new WalsieveError(
    found.address === expected.address ? "WAL_TIMELINE" : "WAL_OUT_OF_ORDER",
    `The WAL goes backwards: expected segment ${wanted}, found ${got}`,
    "Give each segment once, in order, from one line of history. " +
      "Given their folder, walsieve sorts out timelines and recycled segments",
    { lsn: expected.address },
  );
}

export function gap(wanted: string, found: string, lsn: Lsn): WalsieveError {
  return new WalsieveError(
    "WAL_GAP",
    `The WAL has a gap: expected segment ${wanted}, found ${found}`,
    `Restore ${wanted} from the archive and run again`,
    { lsn },
  );
}

function badPage(problem: string, lsn: Lsn): WalsieveError {
  return new WalsieveError("WAL_BAD_PAGE", `Invalid page: ${problem}`, RESTORE_REMEDY, { lsn });
}
