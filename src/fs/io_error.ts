import { WalsieveError } from "../base/errors.ts";

const CHECK_PATH = "Check the path for a typing mistake, and that its volume is mounted";
const CHECK_ACCESS = "Run walsieve as a user who has access, or change the permissions";

const REMEDIES: Readonly<Record<string, string>> = {
  ENOENT: CHECK_PATH,
  ENOTDIR: CHECK_PATH,
  EACCES: CHECK_ACCESS,
  EPERM: CHECK_ACCESS,
  EISDIR: "Name a file, not a folder",
  EEXIST: "Remove what is in the way, or choose another path",
  ENOSPC: "Free some space on that volume and run again",
  EDQUOT: "Free some space or raise the quota, and run again",
  EROFS: "Choose a path on a writable file system",
  EMFILE: "Raise the limit on open files (ulimit -n)",
  EPIPE: "Find out why the program that reads the output stopped",
};

/**
 * Turns an error of the operating system into IO_FAILED, and returns any other error as it is.
 *
 * @param action A verb that completes "Cannot ...", such as `read` or `create the folder`.
 */
export function ioError(error: unknown, action: string, path: string): unknown {
  if (!(error instanceof Error) || error instanceof WalsieveError) return error;
  // Only some of these errors have a class in Deno.errors, but all of them have this wording.
  const reason = /^(.)(.*?) \(os error \d+\)/.exec(error.message);
  if (!reason) return error;
  return new WalsieveError(
    "IO_FAILED",
    `Cannot ${action} ${path}: ${reason[1].toLowerCase()}${reason[2]}`,
    REMEDIES[(error as { code?: string }).code ?? ""] ??
      "Check the path, its file system and the system log, and run again",
    {},
    { cause: error },
  );
}

/** Runs an operation on a path, and explains its failure as {@link ioError} does. */
export function attemptIo<Result>(action: string, path: string, operation: () => Result): Result {
  try {
    return operation();
  } catch (error) {
    throw ioError(error, action, path);
  }
}
