/** Decompresses a list of files ahead of their use. It reports no faults: it only stops. */
export interface Helper {
  /** Returns how many bytes it gave, unless they were the whole file. */
  read(path: string): AsyncGenerator<Uint8Array, number | undefined>;
  stop(): void;
}
