/**
 * A browser allows six connections per origin, so all tabs share one watch. The leader tab holds a Web Lock,
 * runs the watch and broadcasts updates. When it closes, another tab acquires the lock and starts from a
 * snapshot.
 */

import { client, signOutIfUnauthenticated } from "./client";
import { applyWatchMessage, extractActions, resetLiveState, useLive, type WatchMessage } from "./live";

const CHANNEL_NAME = "interlock.watch";
const RETRY_INTERVAL_MS = 2000;

/** Keeps `useLive` up to date until the returned function is called. */
export function startSharedWatch(): () => void {
  const controller = new AbortController();
  const { signal } = controller;
  if (navigator.locks) {
    const channel = new BroadcastChannel(CHANNEL_NAME);
    signal.addEventListener("abort", () => channel.close());
    channel.onmessage = ({ data }: MessageEvent<WatchMessage | "hello">) =>
      data !== "hello" && applyWatchMessage(data);
    channel.postMessage("hello");
    navigator.locks.request(CHANNEL_NAME, { signal }, () => runAsLeader(channel, signal)).catch(() => {}); // Aborted.
  } else {
    void runWatch(applyWatchMessage, signal); // Locks need localhost or HTTPS.
  }
  return () => {
    controller.abort();
    resetLiveState();
  };
}

function runAsLeader(channel: BroadcastChannel, signal: AbortSignal): Promise<void> {
  const broadcast = (message: WatchMessage) => channel.postMessage(message);
  channel.onmessage = ({ data }: MessageEvent<WatchMessage | "hello">) => {
    if (data !== "hello") return;
    const { open, connection } = useLive.getState();
    if (open) broadcast({ type: "snapshot", actions: [...open.values()] });
    broadcast({ type: "connection", state: connection });
  };
  return runWatch((message) => {
    applyWatchMessage(message);
    broadcast(message);
  }, signal);
}

async function runWatch(onMessage: (message: WatchMessage) => void, signal: AbortSignal): Promise<void> {
  while (!signal.aborted) {
    try {
      for await (const update of client.updates({ snapshot: true, patienceMs: Infinity, signal })) {
        if (signal.aborted) return;
        if (update.type === "snapshot")
          onMessage({ type: "snapshot", actions: extractActions(update.events) });
        else if (update.type === "events") onMessage(update);
        else onMessage({ type: "connection", state: update.state });
      }
    } catch (error) {
      onMessage({ type: "connection", state: "reconnecting" });
      signOutIfUnauthenticated(error);
      await new Promise((resolve) => setTimeout(resolve, RETRY_INTERVAL_MS));
    }
  }
}
