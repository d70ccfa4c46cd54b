/** Predicates and a label for delivery states, shared by all pages. */

import { type Delivery, DeliveryState } from "@interlock/client";
import { useLive } from "../server/live";
import { formatEnumName } from "../text/format";

const { RUNNING, WAITING, STOPPED, SUCCEEDED, FAILED } = DeliveryState;
const TONES: Partial<Record<DeliveryState, string>> = {
  [RUNNING]: "info",
  [WAITING]: "warning",
  [STOPPED]: "warning",
  [SUCCEEDED]: "success",
  [FAILED]: "danger",
};

/** Whether the delivery is active, or stopped and recoverable. */
export function isOpen({ state }: Delivery): boolean {
  return [RUNNING, WAITING, STOPPED].includes(state);
}

/** Whether the delivery is running or waiting for an answer. */
export function isActive({ state }: Delivery): boolean {
  return state === RUNNING || state === WAITING;
}

/** Whether the delivery needs a reviewer to answer or recover it. */
export function isBlocked({ state }: Delivery): boolean {
  return state === WAITING || state === STOPPED;
}

/** The pending actions of the delivery's agent. */
export function usePendingActions({ agent }: Delivery) {
  return useLive((live) => live.pending).filter(({ requester }) => requester === agent);
}

/** The delivery's state, with a second label if it was undone. */
export function DeliveryStateLabel({ delivery: { state, undoneBy } }: { delivery: Delivery }) {
  return (
    <>
      <span className={`label ${TONES[state] ?? ""}`}>{formatEnumName(DeliveryState[state])}</span>
      {undoneBy && <span className="label">undone</span>}
    </>
  );
}
