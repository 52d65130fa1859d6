// The values of Parquet's flags, and their defaults.

export interface ParquetFlags {
  readonly parquet?: string;
  readonly parquetMb?: number;
  readonly parquetSeconds?: number;
}

export const DEFAULTS = { parquetMb: 256, parquetSeconds: 300 } as const;
