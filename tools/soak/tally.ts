// What has happened in a soak: a line for each event as it comes, and counts at the end.

import { remember } from "../../src/base/remember.ts";

export class Tally {
  readonly #start = Date.now();
  readonly #groups = new Map<string, Map<string, number>>();

  note(text: string): void {
    console.error(`${((Date.now() - this.#start) / 1000).toFixed(1).padStart(7)} ${text}`);
  }

  count(group: string, name: string): void {
    const counts = remember(this.#groups, group, () => new Map<string, number>());
    counts.set(name, (counts.get(name) ?? 0) + 1);
  }

  /** Counts an event, and gives it a line too. */
  record(group: string, name: string): void {
    this.count(group, name);
    this.note(`${group}: ${name}`);
  }

  has(group: string): boolean {
    return this.#groups.has(group);
  }

  print(): void {
    for (const [group, counts] of this.#groups) {
      console.log(`${group}: ${counts.values().reduce((a, b) => a + b)}`);
      for (const [name, count] of counts) console.log(`${`${count}`.padStart(7)} ${name}`);
    }
  }
}
