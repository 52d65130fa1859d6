import assert from "node:assert/strict";
import { Marker, PullStream } from "../../src/base/pull_stream.ts";

/** Lets every stream go as far as it can. Streams run on promises alone, so one turn of timers does. */
const settle = () => new Promise((resolve) => setTimeout(resolve));

/** Gives each number `copies` times, always in the same buffer. */
function lending(copies: number) {
  const buffer = [0];
  return new PullStream<number[], number[]>({
    *transform(chunk) {
      for (let copy = 0; copy < copies; copy++) {
        // It reads its own input again each time, which shows that this is still valid.
        buffer[0] = chunk[0] * 10 + copy;
        yield buffer;
      }
    },
  });
}

/** An endless source, and a stream that notes what it is asked to do. */
function watched(transform: (chunk: number) => Iterable<number> | Promise<Iterable<number>>) {
  const cancelled = Promise.withResolvers<unknown>();
  const closed = Promise.withResolvers<void>();
  const source = new ReadableStream<number>({
    pull: (controller) => controller.enqueue(1),
    cancel: cancelled.resolve,
  }, { highWaterMark: 0 });
  const stream = new PullStream<number, number>({ transform, close: closed.resolve });
  const reader = source.pipeThrough(stream).getReader();
  return { reader, cancelled: cancelled.promise, closed: closed.promise };
}

Deno.test("A lent result stays valid until the next is asked for, through pipeThrough", async () => {
  const chain = ReadableStream.from([[1], [2]])
    .pipeThrough(lending(2)).pipeThrough(lending(2)).pipeThrough(lending(1));
  const seen = [];
  for await (const result of chain) {
    await settle();
    seen.push(result[0]);
  }
  assert.deepEqual(seen, [1000, 1010, 1100, 1110, 2000, 2010, 2100, 2110]);
});

Deno.test("No result is made before it is asked for, however many one chunk gives", async () => {
  let made = 0;
  const { reader } = watched(function* () {
    for (let count = 0; count < 1000; count++) yield ++made;
  });
  for (let reads = 1; reads <= 3; reads++) {
    assert.equal((await reader.read()).value, reads);
    await settle();
    assert.equal(made, reads);
  }
  await reader.cancel();
});

Deno.test("A fault comes after every result and marker before it, also to a slow reader", async () => {
  const marker = new Marker();
  const failing = new PullStream<number | Marker, number | Marker>({
    *transform(chunk) {
      yield chunk;
      if (chunk === 2) throw new Error("damage");
    },
  });
  const doubling = new PullStream<number | Marker, number | Marker>({ transform: (n) => [n, n] });
  const chain = ReadableStream.from([1, marker, 2, 3]).pipeThrough(failing).pipeThrough(doubling);
  const seen: unknown[] = [];
  await assert.rejects(async () => {
    for await (const result of chain) {
      await settle();
      seen.push(result);
    }
  }, /damage/);
  assert.deepEqual(seen, [1, 1, marker, 2, 2]);
});

Deno.test("Cancelling before the first read cancels the source and closes the core", async () => {
  for (const waits of [false, true]) {
    const { reader, cancelled, closed } = watched((chunk) => [chunk]);
    if (waits) await settle();
    await reader.cancel("enough");
    assert.equal(await cancelled, "enough");
    await closed;
  }
});

Deno.test("Cancelling between two results of a chunk ends the core's generator", async () => {
  const ended = Promise.withResolvers<void>();
  const { reader, cancelled, closed } = watched(function* (chunk) {
    try {
      yield* [chunk, chunk];
    } finally {
      ended.resolve();
    }
  });
  await reader.read();
  await reader.cancel("enough");
  assert.equal(await cancelled, "enough");
  await Promise.all([ended.promise, closed]);
});

Deno.test("Cancelling during a read ends that read, and then cancels the source", async () => {
  const started = Promise.withResolvers<void>();
  const results = Promise.withResolvers<number[]>();
  const { reader, cancelled, closed } = watched(() => {
    started.resolve();
    return results.promise;
  });
  const reading = reader.read();
  await started.promise;
  const cancelling = reader.cancel("enough");
  assert.deepEqual(await reading, { done: true, value: undefined });
  results.resolve([1]);
  await Promise.all([cancelling, cancelled, closed]);
});
