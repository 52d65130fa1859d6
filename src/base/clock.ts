// The time and the timers of a run. A simulation replaces the members, as it does those of `disk`.

export const clock = {
  /** Milliseconds since some fixed moment. It never goes back. */
  now(): number {
    return performance.now();
  },

  /** Calls `action` after a delay, and returns what cancels that. */
  after(milliseconds: number, action: () => void): () => void {
    const timer = setTimeout(action, milliseconds);
    return () => clearTimeout(timer);
  },

  /** Lets timers, signals and sockets be served. The shortest timer would take over 2 ms. */
  yield(): Promise<void> {
    return new Promise((resolve) => setImmediate(resolve));
  },
};
