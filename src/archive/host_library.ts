export function holding<Result>(_buffers: unknown, call: Promise<Result>): Promise<Result> {
  return call;
}
