// A soak has no seed: its processes race, so no run could be repeated.

import { randomInt } from "node:crypto";

export function pick<Item>(items: readonly Item[]): Item {
  return items[randomInt(items.length)];
}

export function chance(percent: number): boolean {
  return randomInt(100) < percent;
}
