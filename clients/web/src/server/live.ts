/** The store of open actions and connection state, updated by the watch. */

import { type Action, ActionState, type ConnectionState, type Event, isFinal } from "@interlock/client";
import { create } from "zustand";
import { toMillis } from "../text/format";
import { refreshForEvents, refreshQueries } from "./queries";

/** A watch update, in the form that tabs broadcast to each other. */
export type WatchMessage =
  | { type: "connection"; state: ConnectionState }
  | { type: "snapshot"; actions: Action[] }
  | { type: "events"; events: Event[] };

interface LiveState {
  connection: ConnectionState;
  /** Unset until the first snapshot. */
  open?: ReadonlyMap<string, Action>;
  /** Oldest first. */
  pending: readonly Action[];
}

/** The state that `startSharedWatch` keeps up to date. */
export const useLive = create<LiveState>(() => ({ connection: "connecting", pending: [] }));

/** Applies `message` to `useLive`, and refetches the queries that it invalidates. */
export function applyWatchMessage(message: WatchMessage): void {
  const { connection, open } = useLive.getState();
  if (message.type === "connection") {
    useLive.setState({ connection: message.state });
    if (message.state === "live" && connection === "reconnecting") void refreshQueries([]);
  } else if (message.type === "snapshot") {
    storeActions(new Map(), message.actions);
    void refreshQueries(open ? [] : ["delivery"]); // Events may have been missed, and snapshots omit deliveries.
  } else {
    if (open) storeActions(new Map(open), extractActions(message.events));
    refreshForEvents(message.events);
  }
}

/** Clears `useLive`, so that the next login starts without this one's actions. */
export function resetLiveState(): void {
  useLive.setState(useLive.getInitialState(), true);
}

/** Returns the actions that `events` carry, skipping other event types. */
export function extractActions(events: readonly Event[]): Action[] {
  return events.flatMap(({ type }) => (type.case === "action" ? [type.value] : []));
}

function storeActions(open: Map<string, Action>, changed: readonly Action[]): void {
  for (const action of changed) {
    if (isFinal(action)) open.delete(action.id);
    else open.set(action.id, action);
  }
  const pending = [...open.values()].filter(({ state }) => state === ActionState.PENDING);
  useLive.setState({ open, pending: pending.sort((a, b) => toMillis(a.createdAt) - toMillis(b.createdAt)) });
}
