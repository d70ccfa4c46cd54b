import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import type { TestContext } from "node:test";

/** What the proxy does with a response chunk. A number closes the connection after that many bytes. */
export type ChunkAction = "pass" | "drop" | number;

/** Starts a TCP proxy to `url` that applies `chooseAction` to each response chunk. */
export async function startProxy(
  test: TestContext,
  url: string,
  chooseAction: (chunk: Buffer) => ChunkAction,
) {
  const { hostname, port } = new URL(url);
  const openSockets = new Set<Socket>();
  const server = createServer((downstream) => {
    const upstream = connect(Number(port), hostname);
    for (const socket of [downstream, upstream]) {
      socket
        .on("error", () => {})
        .on("close", () => (downstream.destroy(), upstream.destroy(), openSockets.delete(downstream)));
    }
    downstream.once("data", () => openSockets.add(downstream)).pipe(upstream);
    upstream.on("data", (chunk) => {
      if (downstream.writableEnded) return;
      const action = chooseAction(chunk);
      if (action === "pass") downstream.write(chunk);
      if (typeof action === "number") downstream.end(chunk.subarray(0, action));
    });
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  test.after(() => {
    server.close();
    openSockets.forEach((socket) => socket.destroy());
  });
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, openSockets };
}

/** Returns a callback for `startProxy` that applies `fault` to the first chunk that contains `text`. */
export function injectFaultOnce(text: string, fault: "disconnect" | "drop") {
  const chooseAction = (chunk: Buffer): ChunkAction => {
    if (chooseAction.fired || !chunk.includes(text)) return "pass";
    chooseAction.fired = true;
    return fault === "disconnect" ? chunk.indexOf(text) : fault;
  };
  chooseAction.fired = false;
  return chooseAction;
}
