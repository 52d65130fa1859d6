/** Counters for the reading of unchanged values, under the names that `status` gives. */
export class ToastCounts {
  /** Values by where they were found. */
  own_hits = 0;
  old_row_hits = 0;
  window_hits = 0;
  fetched_values = 0;
  fetched_bytes = 0;
  /** Queries for values, and the time that they took. */
  fetches = 0;
  fetch_seconds = 0;
  /** Queries that failed, and those of them that found a value missing or malformed. */
  fetch_errors = 0;
  fetch_misses = 0;
  rendered_values = 0;
  /** Cursors saved early, so that the shadow could be given what a read needs. */
  forced_checkpoints = 0;
  replay_waits = 0;
  replay_wait_seconds = 0;
  /** How far the shadow was from what the last read needed. */
  replay_wait_bytes = 0;
  window_bytes = 0;
  bytes_in_flight = 0;
  connections_busy = 0;
  /** Queries that wait for a connection. */
  fetches_queued = 0;
}
