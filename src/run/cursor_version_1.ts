// Reads a cursor of format version 1 as one of version 2. The next checkpoint saves it as that.

import { checked, v } from "../base/json.ts";

/** Only the members that have changed. */
const VERSION_1 = v.looseObject({
  fixed: v.looseObject({ clickhouse: v.optional(v.union([v.string(), v.literal(false)])) }),
  progress: v.optional(v.looseObject({
    stretches: v.unknown(),
    outputs: v.looseObject({ changes: v.optional(v.looseObject({ mark: v.unknown() })) }),
  })),
});

export function upgradeVersion1(saved: unknown): unknown {
  const { progress, ...rest } = checked(VERSION_1, saved);
  const cursor = { ...rest, sourceKind: "server" };
  if (!progress) return cursor;
  const outputs: Record<string, unknown> = { ...progress.outputs };
  if (progress.outputs.changes) {
    // A destination's position lay inside that of the changes. It now has a name of its own.
    const { mark, ...changes } = progress.outputs.changes;
    outputs.changes = changes;
    outputs[rest.fixed.clickhouse ? "clickhouse" : "lines"] = mark;
  }
  return { ...cursor, progress: { ...progress, timelines: progress.stretches, outputs } };
}
