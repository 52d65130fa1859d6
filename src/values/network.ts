// Network addresses.

import { corruptValue } from "../heap/varlena.ts";
import { checked, expectSize, type Payload, type Print } from "./payload.ts";

/** The size of an address by its family: `PGSQL_AF_INET` or `PGSQL_AF_INET6`. */
const ADDRESS_BYTES = new Map([[2, 4], [3, 16]]);

function formatIpv6(address: Uint8Array): string {
  const words = Array.from({ length: 8 }, (_, at) => address[2 * at] << 8 | address[2 * at + 1]);
  let gapStart = 0;
  let gapLength = 0;
  for (let at = 0, run = 0; at < 8; at++) {
    run = words[at] === 0 ? run + 1 : 0;
    if (run > gapLength) [gapStart, gapLength] = [at + 1 - run, run];
  }
  if (gapStart === 0 && (gapLength === 6 || (gapLength === 5 && words[5] === 0xffff))) {
    return `::${gapLength === 5 ? "ffff:" : ""}${address.subarray(12).join(".")}`;
  }
  const groups = words.map((word) => word.toString(16));
  if (gapLength < 2) return groups.join(":");
  return `${groups.slice(0, gapStart).join(":")}::${groups.slice(gapStart + gapLength).join(":")}`;
}

/** The family, the length of the prefix, then the address. */
function formatAddress(value: Payload, alwaysPrefix: boolean): string {
  const size = ADDRESS_BYTES.get(value.uint8(0));
  if (!size) throw corruptValue("an IPv4 or IPv6 address", `family ${value.uint8(0)}`);
  expectSize(2, value.size, size);
  const prefix = value.uint8(1);
  if (prefix > 8 * size) throw corruptValue(`a prefix of at most ${8 * size} bits`, prefix);
  const address = value.slice(2, size);
  const text = size === 4 ? address.join(".") : formatIpv6(address);
  return alwaysPrefix || prefix < 8 * size ? `${text}/${prefix}` : text;
}

export const printInet: Print = checked((value, out) => out.ascii(formatAddress(value, false)));

export const printCidr: Print = checked((value, out) => out.ascii(formatAddress(value, true)));

/** `macaddr` and `macaddr8`. */
export function macAddressPrinter(size: number): Print {
  return checked((value, out) => {
    const pairs = Array.from(value.slice(0, size), (byte) => byte.toString(16).padStart(2, "0"));
    out.ascii(pairs.join(":"));
  });
}
