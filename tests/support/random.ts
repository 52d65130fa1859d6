/** Seeds every property test. Set WALSIEVE_SEED to explore other cases. */
export const SEED = Number(Deno.env.get("WALSIEVE_SEED") ?? 20260101);

/** A small seeded generator, for tests that drive a server and so cannot shrink their input. */
export class Random {
  #state: number;

  constructor(salt = 0) {
    this.#state = Math.imul(SEED, 0x9e3779b1) ^ Math.imul(salt + 1, 0x85ebca6b) || 1;
  }

  /** An integer from 0 to `limit - 1`. */
  below(limit: number) {
    this.#state ^= this.#state << 13;
    this.#state ^= this.#state >>> 17;
    this.#state ^= this.#state << 5;
    return Math.floor((this.#state >>> 0) / 2 ** 32 * limit);
  }

  chance(percent: number) {
    return this.below(100) < percent;
  }

  pick<T>(items: readonly T[]) {
    return items[this.below(items.length)];
  }
}
