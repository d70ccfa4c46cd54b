import type { MessageInitShape } from "@bufbuild/protobuf";
import type { Client } from "@connectrpc/connect";
import { InterlockError } from "./errors.js";
import type { Event, EventFilterSchema, ObservationService, WatchRequest } from "./gen/index.js";
import { RetryState } from "./retry.js";
import { readStream } from "./transport.js";

/** Set at most one of `after`, `fromNow` and `snapshot`. The default start is the oldest retained event. */
export interface WatchOptions {
  /** Start after this cursor. */
  after?: string;
  /** Start with the next event. */
  fromNow?: boolean;
  /** Start with the latest event of every open action. */
  snapshot?: boolean;
  filter?: MessageInitShape<typeof EventFilterSchema>;
  /** Ends the watch, without an error. */
  signal?: AbortSignal;
  /** The retry timeout for the first connection. After that, a watch reconnects indefinitely. */
  patienceMs?: number;
  /** The idle timeout, after which the watch reconnects. Default: 15,000. */
  silenceMs?: number;
}

/** The state of a watch's stream. "connecting" occurs only at the start. */
export type ConnectionState = "connecting" | "live" | "reconnecting";

/** An item that `Client.updates` yields. */
export type Update =
  | { type: "connection"; state: ConnectionState; error?: InterlockError }
  /** The complete set of open actions. It replaces all earlier state. */
  | { type: "snapshot"; events: Event[]; cursor: string }
  | { type: "events"; events: Event[]; cursor: string };

/**
 * Yields watch updates, resuming from the last cursor after a disconnect. With `resnapshot`, HISTORY_GONE
 * requests a new snapshot instead of throwing.
 */
export async function* streamUpdates(
  service: Client<typeof ObservationService>,
  options: WatchOptions & { patienceMs: number; resnapshot: boolean },
): AsyncGenerator<Update, void> {
  const { filter, signal, silenceMs = 15_000 } = options;
  let start = getStartPosition(options);
  let retry = new RetryState(options.patienceMs, signal);
  let state: ConnectionState = "connecting";
  yield { type: "connection", state };
  try {
    for (;;) {
      let snapshotEvents: Event[] = []; // Buffered, since a reconnect restarts the snapshot.
      try {
        const openStream = (signal: AbortSignal) => service.watch({ start, filter }, { signal });
        for await (const { events, cursor, snapshot } of readStream(openStream, signal, silenceMs)) {
          retry = new RetryState(Infinity, signal);
          if (snapshot) snapshotEvents = snapshotEvents.concat(events);
          if (!cursor) continue;
          if (start.case === "snapshot") yield { type: "snapshot", events: snapshotEvents, cursor };
          snapshotEvents = [];
          start = { case: "after", value: cursor };
          if (!snapshot && events.length > 0) yield { type: "events", events, cursor };
          if (state !== "live") yield { type: "connection", state: (state = "live") };
        }
        throw new InterlockError("UNAVAILABLE", "The server ended the watch.");
      } catch (failure) {
        const historyGone = failure instanceof InterlockError && failure.reason === "HISTORY_GONE";
        const needsSnapshot = historyGone && options.resnapshot && start.case !== "snapshot";
        if (needsSnapshot) start = { case: "snapshot", value: true };
        const error = needsSnapshot ? failure : retry.requireRetryable(failure);
        if (state !== "reconnecting") yield { type: "connection", state: (state = "reconnecting"), error };
        if (!needsSnapshot) await retry.backOff();
      }
    }
  } catch (error) {
    if (!signal?.aborted) throw error;
  }
}

function getStartPosition({ after, fromNow, snapshot }: WatchOptions): WatchRequest["start"] {
  if ([after, fromNow, snapshot].filter(Boolean).length > 1) {
    throw new TypeError("Set only one of after, fromNow and snapshot.");
  }
  if (after) return { case: "after", value: after };
  if (fromNow) return { case: "fromNow", value: true };
  return snapshot ? { case: "snapshot", value: true } : { case: undefined };
}
