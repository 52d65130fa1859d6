// A location is a string: a local path, or `s3://bucket/key`. As in the AWS CLI, the key is plain
// text, with no percent escapes.

import { resolve } from "node:path";
import { mountOf } from "./mounts.ts";

/** Whether it is no local path. A restore command's archive is remote too: see mounts.ts. */
export function isRemote(location: string): boolean {
  return isOnS3(location) || mountOf(location) !== undefined;
}

export function isOnS3(location: string): boolean {
  return location.startsWith("s3://");
}

/** The location of a name, or of a relative path, in a folder. */
export function inFolder(folder: string, name: string): string {
  return `${folder.replace(/\/+$/, "")}/${name}`;
}

/** A spelling that means the same from any working directory. A URL stays as it is. */
export function absolute(location: string): string {
  return isRemote(location) ? location : resolve(location);
}
