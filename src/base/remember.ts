/** What `make` gave for this key before, or else what it gives now. */
export function remember<Key extends WeakKey, Value>(
  known: WeakMap<Key, Value>,
  key: Key,
  make: () => Value,
): Value {
  if (!known.has(key)) known.set(key, make());
  return known.get(key)!;
}
