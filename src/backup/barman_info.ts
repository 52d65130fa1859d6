// Reads Barman's `backup.info`: a `name=value` line for each field, with `None` for no value.

import { linesOf } from "../archive/text_lines.ts";
import { parseLsn } from "../wal/lsn.ts";
import { timeOfUnix } from "../wal/time.ts";
import type { BackupFacts } from "./kind.ts";

export type BarmanInfo = ReadonlyMap<string, string>;

export async function readBarmanInfo(location: string): Promise<BarmanInfo> {
  const fields = new Map<string, string>();
  for await (const lines of linesOf(location)) {
    for (const line of lines) {
      const [, name, value] = /^(\w+)=(.*)$/.exec(line) ?? [];
      if (name !== undefined && value !== "None") fields.set(name, value);
    }
  }
  return fields;
}

/** Whether all its files have been copied. Its WAL may still be on its way. */
export function isCopied(info: BarmanInfo): boolean {
  return ["DONE", "WAITING_FOR_WALS"].includes(info.get("status") ?? "");
}

export function factsOf(
  info: BarmanInfo,
): Pick<BackupFacts, "systemId" | "startLsn" | "stopLsn" | "timeline" | "stopTime"> {
  const systemId = info.get("systemid") ?? "";
  const endTime = Date.parse(info.get("end_time")?.replace(/^(\S{10}) /, "$1T") ?? "");
  return {
    systemId: /^\d+$/.test(systemId) ? BigInt(systemId) : undefined,
    startLsn: parseLsn(info.get("begin_xlog") ?? ""),
    stopLsn: parseLsn(info.get("end_xlog") ?? ""),
    timeline: parseInt(info.get("end_wal")?.slice(0, 8) ?? "", 16) || undefined,
    // The microseconds are cut off, so the backup is over only a millisecond later.
    stopTime: Number.isNaN(endTime) ? undefined : timeOfUnix(endTime + 1),
  };
}
