/** The end of a remedy for a shadow that cannot be mended. */
export const REBUILD_SHADOW =
  "run `walsieve drop` with the same --state and start again, which builds a new shadow. " +
  "A stream then needs --initial-load, or it misses the changes in between";

export const RESTORE_OR_REBUILD = `Restore the state folder as a whole, or ${REBUILD_SHADOW}`;
