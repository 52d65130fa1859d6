// What the parts of a simulation share: virtual time, chance, the trace, and the process's life.

import { clock } from "../../src/base/clock.ts";
import { Random } from "../support/random.ts";

/** Is thrown at whatever a killed process still tries to do. */
export class Killed extends Error {}

interface Timer {
  readonly at: number;
  readonly action: () => void;
  /** Whether it dies with walsieve's process. */
  readonly isOfProcess: boolean;
}

/** Takes the place of `clock` until it is disposed of. */
export class World implements Disposable {
  readonly random: Random;
  readonly trace: string[] = [];
  /** The kinds of event that have happened. */
  readonly seen = new Set<string>();
  now = 0;
  isAlive = false;
  /** Whether faults may be injected. */
  isHostile = true;
  readonly #realClock = { ...clock };
  /** In the order in which they fire. */
  #timers: Timer[] = [];
  #violation: Error | undefined;

  constructor(seed: number) {
    this.random = new Random(seed);
    clock.now = () => this.now;
    clock.after = (milliseconds, action) => this.after(milliseconds, action);
    clock.yield = () => this.sleep(0);
  }

  [Symbol.dispose]() {
    Object.assign(clock, this.#realClock);
  }

  note(kind: string, detail: unknown = "") {
    this.seen.add(kind);
    this.trace.push(`${String(this.now).padStart(7)} ms  ${kind}  ${detail}`);
  }

  /** A broken invariant ends the simulation at the next step. Throwing here could be swallowed. */
  check(holds: unknown, invariant: string) {
    if (holds || this.#violation) return;
    this.note("VIOLATION", invariant);
    this.#violation = new Error(invariant);
  }

  /** Whether a fault strikes now, which it does so many times in a thousand. */
  strikes(perThousand: number) {
    return this.isHostile && this.random.below(1000) < perThousand;
  }

  /** Mostly short, and now and then up to the limit. */
  latency(maxMilliseconds: number) {
    return this.random.below(this.random.chance(25) ? maxMilliseconds : 5);
  }

  after(milliseconds: number, action: () => void, isOfProcess = true) {
    const timer = { at: this.now + milliseconds, action, isOfProcess };
    this.#timers.splice(this.#timers.findLastIndex(({ at }) => at <= timer.at) + 1, 0, timer);
    return () => void (this.#timers = this.#timers.filter((other) => other !== timer));
  }

  sleep(milliseconds: number) {
    return new Promise<void>((resolve) => this.after(milliseconds, resolve));
  }

  /** Comes before each effect that the process has on the world, and may kill it there. */
  step() {
    if (this.isAlive && this.strikes(4)) this.kill();
    if (!this.isAlive) throw new Killed();
  }

  kill() {
    this.note("kill");
    this.isAlive = false;
  }

  /** Fires one timer at a time, and lets all that follows from it happen before the next. */
  async runUntil(isOver: () => boolean, maxMilliseconds: number) {
    const deadline = this.now + maxMilliseconds;
    for (;;) {
      await new Promise((resolve) => setImmediate(resolve));
      if (this.#violation) throw this.#violation;
      if (!this.isAlive) this.#timers = this.#timers.filter(({ isOfProcess }) => !isOfProcess);
      if (isOver()) return;
      const timer = this.#timers.shift();
      if (!timer || timer.at > deadline) throw new Error("The run does not come to its end");
      this.now = timer.at;
      timer.action();
    }
  }

  async runFor(milliseconds: number) {
    let isOver = false;
    this.after(milliseconds, () => isOver = true, false);
    await this.runUntil(() => isOver, milliseconds);
  }
}
