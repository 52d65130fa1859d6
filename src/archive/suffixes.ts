/**
 * The suffixes that a compressed segment may carry. The last names a format that is refused: it is
 * listed so that such a file gets its remedy instead of being overlooked.
 */
export const COMPRESSION_SUFFIXES: readonly string[] = [
  ".gz",
  ".zst",
  ".zstd",
  ".lz4",
  ".lzma",
  ".xz",
  ".br",
  ".bz2",
  ".snappy",
  ".lzo",
];

/** WAL-G keeps a file's suffix when it encrypts, so content that belies the suffix may be encrypted. */
export const IF_ENCRYPTED = "If the archive is encrypted, read it through its own tool, as with " +
  "--restore-command 'wal-g wal-fetch %f %p'";
