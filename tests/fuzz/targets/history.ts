// Timeline history files.

import assert from "node:assert/strict";
import { parseHistory } from "../../../src/archive/timelines.ts";
import { WalsieveError } from "../../../src/base/errors.ts";
import { formatLsn } from "../../../src/wal/lsn.ts";
import type { Prepare } from "../harness.ts";
import { mutated } from "../mutate.ts";
import { attempt, HARMLESS, outcomeOf } from "../outcome.ts";

export default (() => (random) => {
  const timelines = [{ timeline: 1, fromLsn: 0n }];
  let text = random.pick(["", "\ufeff", "# A comment\n"]);
  do {
    const { timeline, fromLsn } = timelines.at(-1)!;
    const lsn = fromLsn + BigInt(random.below(2 ** 34));
    timelines.push({ timeline: timeline + 1 + random.below(3), fromLsn: lsn });
    const reason = random.pick(["", "\tno recovery target specified", '\tat restore point "é"']);
    text += `${timeline}${random.pick(["\t", "  "])}${formatLsn(lsn)}${reason}`;
    text += random.pick(["\n", "\n\n", "\r\n"]);
  } while (random.chance(70));
  const { timeline } = timelines.at(-1)!;
  const bytes = new TextEncoder().encode(text);
  if (random.chance(10)) {
    assert.deepEqual(parseHistory(bytes, timeline, "history"), timelines);
    return HARMLESS;
  }
  const result = attempt(() => parseHistory(mutated(bytes, random), timeline, "history"));
  if (result instanceof WalsieveError) return result.code;
  assert.equal(result.at(-1)!.timeline, timeline);
  for (const [index, { timeline, fromLsn }] of result.entries()) {
    assert(Number.isInteger(timeline) && timeline > (result[index - 1]?.timeline ?? 0));
    assert(fromLsn >= 0n && fromLsn < 2n ** 64n);
  }
  return outcomeOf(result);
}) satisfies Prepare;
