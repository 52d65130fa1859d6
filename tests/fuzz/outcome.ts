import assert from "node:assert/strict";
import { WalsieveError } from "../../src/base/errors.ts";

/** The outcome of a round whose damage was let through. */
export const ACCEPTED = "accepted";
/** The outcome of a round whose changes must not matter, and did not. */
export const HARMLESS = "harmless";

/** Returns a typed error, and throws any other on. */
export function refusal(error: unknown) {
  if (!(error instanceof WalsieveError)) throw error;
  assert(error.message && error.remedy, `${error.code} lacks a message or a remedy`);
  return error;
}

export function attempt<Result>(work: () => Result) {
  try {
    return work();
  } catch (error) {
    return refusal(error);
  }
}

export function outcomeOf(result: unknown) {
  return result instanceof WalsieveError ? result.code : ACCEPTED;
}
