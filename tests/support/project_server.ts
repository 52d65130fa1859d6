import { fromRoot } from "../../tools/root.ts";

/** Serves the project's files on loopback, for a program that imports them by URL. */
export function serveProject() {
  const server = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, ({ url }) => {
    const { pathname } = new URL(url);
    const type = pathname.endsWith(".ts") ? "application/typescript" : "text/javascript";
    return new Response(Deno.readFileSync(fromRoot(pathname)), {
      headers: { "content-type": type },
    });
  });
  return { host: `127.0.0.1:${server.addr.port}`, [Symbol.asyncDispose]: () => server.shutdown() };
}
