/** What the chunk store has done in this process, under the names that `status` gives. */
export class ChunkCounts {
  /** Chunks from the WAL and from seeds, and the size of their data. */
  chunk_births = 0;
  seeded_chunks = 0;
  chunk_bytes = 0;
  chunk_tombstones = 0;
  /** Inserts that were acknowledged, and those sent early because a read needed them. */
  chunk_inserts = 0;
  forced_inserts = 0;
  /** Tombstones that have been removed, with all that they marked. */
  reclaimed_tombstones = 0;
}
