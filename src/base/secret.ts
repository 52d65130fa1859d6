/** Holds a password where neither `console.log`, JSON nor a template string can reach it. */
export class Secret {
  readonly #text: string;

  constructor(text: string) {
    this.#text = text;
  }

  /** The password itself, for the code that sends or uses it. */
  reveal(): string {
    return this.#text;
  }
}
