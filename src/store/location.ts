// A location is a string: a local path, or `s3://bucket/key`. As in the AWS CLI, the key is plain
// text, with no percent escapes.

import { resolve } from "node:path";
import { usageError } from "../base/errors.ts";
import { mountOf } from "./mounts.ts";

/** Whether it is no local path. A restore command's archive is remote too: see mounts.ts. */
export function isRemote(location: string): boolean {
  return isOnS3(location) || mountOf(location) !== undefined;
}

export function isOnS3(location: string): boolean {
  return location.startsWith("s3://");
}

/** Such as `s3`. Undefined for a path. */
export function schemeOf(location: string): string | undefined {
  return /^([a-z][a-z0-9+.-]*):\/\//i.exec(location)?.[1];
}

/** Refuses a URL. The error does not quote it, since it may hold a password. */
export function requireLocal(what: string, location: string): void {
  const scheme = schemeOf(location);
  if (scheme === undefined) return;
  throw usageError(
    `Expected a local path as ${what}, found a URL of ${scheme}://`,
    "Name a path on this machine",
  );
}

/** The location of a name, or of a relative path, in a folder. */
export function inFolder(folder: string, name: string): string {
  return `${folder.replace(/\/+$/, "")}/${name}`;
}

/** A spelling that means the same from any working directory. A URL stays as it is. */
export function absolute(location: string): string {
  return isRemote(location) ? location : resolve(location);
}
