import text from "./walsieve.c" with { type: "text" };

/** The bundler puts the text into the executable. */
export const MODULE_SOURCE: string = text;
