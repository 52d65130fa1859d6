/** The absolute path of a file in the project. */
export function fromRoot(path: string): string {
  return `${import.meta.dirname}/../${path}`;
}
