const compiled = new Map<string, WebAssembly.Module>();

/** A new instance of one of the kernels. Each is compiled once. */
export function instantiate(base64: string, imports?: WebAssembly.Imports): WebAssembly.Exports {
  let module = compiled.get(base64);
  if (!module) {
    // `Uint8Array.from` takes milliseconds over this, on every start.
    const text = atob(base64);
    const bytes = new Uint8Array(text.length);
    for (let at = 0; at < bytes.length; at++) bytes[at] = text.charCodeAt(at);
    compiled.set(base64, module = new WebAssembly.Module(bytes));
  }
  return new WebAssembly.Instance(module, imports).exports;
}
