/** What is known of a file, or undefined if it cannot be reached: libpq then does without it. */
export function statIfPresent(path: string): Promise<Deno.FileInfo | undefined> {
  return Deno.stat(path).catch(() => undefined);
}

/** The lines of a text file, without a byte order mark or line ends. */
export async function readLines(path: string): Promise<string[]> {
  const text = new TextDecoder().decode(await Deno.readFile(path));
  return text.split("\n").map((line) => line.replace(/\r+$/, ""));
}

/** The message of whatever was thrown. */
export function reasonOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
