const WORD = 2 ** 32;
const WORDS = 8;

/** A whole number of up to 256 bits that is built a few digits at a time, with no allocation. */
export class WideInteger {
  /** The value, for as long as a double holds it exactly. After that it is NaN. */
  small = 0;
  /** The value once `small` is NaN, lowest word first. */
  readonly #words = new Uint32Array(WORDS);

  clear(): void {
    this.small = 0;
  }

  /** Multiplies and adds. `factor` is at most a million, so that each product is exact. */
  push(factor: number, addend: number): void {
    const sum = this.small * factor + addend;
    if (sum <= Number.MAX_SAFE_INTEGER) this.small = sum;
    else this.#pushToWords(factor, addend);
  }

  /** Nothing may be pushed after this. */
  negate(): void {
    this.small = 0 - this.small;
    if (!Number.isNaN(this.small)) return;
    for (let index = 0; index < WORDS; index++) this.#words[index] = ~this.#words[index];
    this.#pushToWords(1, 1);
  }

  /** One signed word of the value in two's complement. Word 0 is the lowest. */
  word(index: number): number {
    const { small } = this;
    if (Number.isNaN(small)) return this.#words[index] | 0;
    if (index === 0) return small | 0;
    if (index === 1) return Math.floor(small / WORD) | 0;
    return small < 0 ? -1 : 0;
  }

  #pushToWords(factor: number, addend: number): void {
    const words = this.#words;
    if (!Number.isNaN(this.small)) {
      words.fill(0);
      words[0] = this.small;
      words[1] = this.small / WORD;
      this.small = NaN;
    }
    for (let index = 0, carry = addend; index < WORDS; index++) {
      const sum = words[index] * factor + carry;
      words[index] = sum;
      carry = Math.floor(sum / WORD);
    }
  }
}
