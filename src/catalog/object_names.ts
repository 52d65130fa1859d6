import type { CatalogView } from "./view.ts";
export function objectNames(
  _f: string,
  _v: CatalogView,
  _d: Set<number>,
): ReadonlyMap<number, Uint8Array> | undefined {
  return undefined;
}
