// The punctuation and white space of wal2json's version 1, with or without `pretty-print`.

/** How deeply a member is nested, which is how many tabs precede it. */
export const Depth = { transaction: 1, change: 3, key: 4 } as const;

export class Spacing {
  /** What goes between the items of a list of names, types or values. */
  readonly comma: string;

  constructor(private readonly isPretty: boolean) {
    this.comma = isPretty ? ", " : ",";
  }

  /** Starts a new line at this depth. */
  line(depth: number): string {
    return this.isPretty ? `\n${"\t".repeat(depth)}` : "";
  }

  /** What precedes the value of an object's first member. */
  first(name: string, depth: number): string {
    return `${this.line(depth)}"${name}":${this.isPretty ? " " : ""}`;
  }

  /** What precedes the value of any other member. */
  next(name: string, depth: number): string {
    return `,${this.first(name, depth)}`;
  }

  /** Closes an object whose members are at this depth. */
  close(depth: number): string {
    return `${this.line(depth - 1)}}`;
  }
}
