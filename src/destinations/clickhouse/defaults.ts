/** The defaults of the flags, which the help shows too. */
export const DEFAULTS = {
  batchRows: 500_000,
  /** Each insert makes a part, and merging small parts costs ClickHouse more than inserting them. */
  batchMb: 32,
  batchMs: 1000,
  clickhouseTimeout: 60,
  loadJobs: 4,
  loadRangeMb: 16,
};

/** The most that `--load-jobs` allows. */
export const MAX_JOBS = 16;
