import type { Locator } from "../wal/record.ts";

/** Values by file. A look-up allocates nothing, as there is one for each record. */
export class LocatorMap<Value> {
  readonly #byNumber = new Map<number, [Locator, Value][]>();

  get(file: Locator): Value | undefined {
    const entries = this.#byNumber.get(file.relNumber);
    if (!entries) return undefined;
    for (const entry of entries) if (isInSameFolder(entry[0], file)) return entry[1];
    return undefined;
  }

  set({ tablespace, database, relNumber }: Locator, value: Value): void {
    const file = { tablespace, database, relNumber };
    this.#byNumber.set(relNumber, [...this.#othersOf(file), [file, value]]);
  }

  delete(file: Locator): void {
    const others = this.#othersOf(file);
    if (others.length > 0) this.#byNumber.set(file.relNumber, others);
    else this.#byNumber.delete(file.relNumber);
  }

  /** A list, which later changes leave as it is. */
  entries(): [Locator, Value][] {
    return [...this.#byNumber.values()].flat();
  }

  #othersOf(file: Locator): [Locator, Value][] {
    return this.#byNumber.get(file.relNumber)?.filter(([each]) => !isInSameFolder(each, file)) ??
      [];
  }
}

function isInSameFolder(a: Locator, b: Locator): boolean {
  return a.database === b.database && a.tablespace === b.tablespace;
}
