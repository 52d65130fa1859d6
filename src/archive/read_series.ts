// Reads files one after another, with objects on S3 downloaded ahead of their turn.

import { isOnS3 } from "../store/location.ts";
import { MAX_DOWNLOADS, Prefetcher, type Wanted } from "../store/prefetcher.ts";
import { readInput, type ReadInputOptions } from "./read_input.ts";

export class SeriesReader implements Disposable {
  readonly #prefetcher: Prefetcher;

  /** @param budgetBytes The most that downloads may hold. */
  constructor(budgetBytes?: number) {
    this.#prefetcher = new Prefetcher(budgetBytes);
  }

  /**
   * Yields what {@link readInput} does.
   *
   * @param following Gives the file that will be read so many files later, if that is known.
   */
  read(
    file: Wanted,
    following: (distance: number) => Wanted | undefined,
    options: ReadInputOptions = {},
  ): AsyncGenerator<Uint8Array> {
    if (!isOnS3(file.path)) return readInput(file.path, options);
    const series = [file];
    for (let distance = 1, next; distance < MAX_DOWNLOADS && (next = following(distance));) {
      if (isOnS3(next.path)) series.push(next);
      distance++;
    }
    return readInput(file.path, { ...options, stored: this.#prefetcher.read(series) });
  }

  /** Reads the file at `index` of a list. */
  readAmong(
    paths: readonly string[],
    index: number,
    options?: ReadInputOptions,
  ): AsyncGenerator<Uint8Array> {
    const following = (distance: number): Wanted | undefined =>
      index + distance < paths.length ? { path: paths[index + distance] } : undefined;
    return this.read({ path: paths[index] }, following, options);
  }

  [Symbol.dispose](): void {
    this.#prefetcher[Symbol.dispose]();
  }
}
