// The build makes this module. It is imported from JavaScript, which is not type-checked.

export { default } from "embedded:zstd-wasm";
