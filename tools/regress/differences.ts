// Compares lists of lines, and says where they part.

/** Told of each difference, as it is found. */
export type Report = (difference: string) => void;

const CONTEXT_CHARACTERS = 150;

/** Two lines, cut down to the stretch round their first difference. */
export function contrast(place: string, expected?: string, found?: string): string {
  let at = 0;
  while (expected && found && at < expected.length && expected[at] === found[at]) at++;
  const excerpt = (line?: string): string => {
    if (line === undefined) return "nothing";
    const start = Math.max(0, at - CONTEXT_CHARACTERS);
    const head = start > 0 ? `${line.slice(0, Math.min(start, 60))}…` : "";
    return JSON.stringify(head + line.slice(start, at + CONTEXT_CHARACTERS));
  };
  return `${place}\n  expected ${excerpt(expected)}\n  found    ${excerpt(found)}`;
}

/** Lists of unequal length are out of step after their first difference, so only that is reported. */
export function compareLines(
  place: string,
  expected: readonly string[],
  found: readonly string[],
  report: Report,
): void {
  const isInStep = expected.length === found.length;
  const counts = isInStep ? "" : ` (expected ${expected.length} lines, found ${found.length})`;
  for (let index = 0; index < Math.max(expected.length, found.length); index++) {
    if (expected[index] === found[index]) continue;
    report(contrast(`${place}, line ${index + 1}${counts}`, expected[index], found[index]));
    if (!isInStep) return;
  }
}
