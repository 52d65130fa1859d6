import assert from "node:assert/strict";
import { backoff, retry } from "../../src/base/retry.ts";

const always = { firstMilliseconds: 1, mayPass: () => true };
const fail = (attempt) => Promise.reject(new Error(`attempt ${attempt}`));

Deno.test("retry waits twice as long each time, up to the maximum", async () => {
  const delays = [];
  const work = (attempt) => attempt < 5 ? fail(attempt) : Promise.resolve("done");
  const onRetry = (_, delay) => delays.push(delay);
  assert.equal(await retry(work, { ...always, maxMilliseconds: 5, onRetry }), "done");
  assert.deepEqual(delays, [1, 2, 4, 5]);
  assert.equal(backoff(5000, { firstMilliseconds: 1, maxMilliseconds: 5 }), 5);
  assert.equal(backoff(3, { firstMilliseconds: 7 }), 7);
});

Deno.test("retry gives up with the last error", async () => {
  const mayPass = (_, attempt) => attempt < 3;
  await assert.rejects(retry(fail, { ...always, mayPass }), /attempt 3/);
  await assert.rejects(retry(fail, { ...always, timeoutMilliseconds: 5 }), /attempt/);
  const stop = new AbortController();
  const onRetry = () => queueMicrotask(() => stop.abort());
  const stopped = { ...always, firstMilliseconds: 3_600_000, signal: stop.signal, onRetry };
  await assert.rejects(retry(fail, stopped), /attempt 1/);
});
