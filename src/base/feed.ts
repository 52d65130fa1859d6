/**
 * As `ReadableStream.from(inputs).pipeThrough(stream)`, with two streams fewer for each chunk to cross. An input is
 * taken only when the stream has finished with the one before.
 */
export function feed<Input, Output>(
  stream: TransformStream<Input, Output>,
  inputs: AsyncIterable<Input>,
): ReadableStream<Output> {
  const writer = stream.writable.getWriter();
  const writeAll = async (): Promise<void> => {
    for await (const input of inputs) await writer.write(input);
    await writer.close();
  };
  writeAll().catch((error) => writer.abort(error));
  return stream.readable;
}
