import { type Action, ActionState, Flag, isFinal } from "@interlock/client";
import { formatEnumName } from "../text/format";
import { formatState, hasOnlyReads } from "./display";

const TONES: Partial<Record<ActionState, string>> = {
  [ActionState.PENDING]: "warning",
  [ActionState.APPROVED]: "info",
  [ActionState.EXECUTING]: "info",
  [ActionState.EXECUTED]: "success",
  [ActionState.EXPIRED]: "",
  [ActionState.CANCELLED]: "",
  [ActionState.SUPERSEDED]: "",
  [ActionState.APPROVED_NOT_EXECUTING]: "warning",
};

/** An action's `state`, colored by severity. */
export function StateLabel({ state }: { state: ActionState }) {
  return <span className={`label ${TONES[state] ?? "danger"}`}>{formatState(state)}</span>;
}

/** One label for each flag of `action`. */
export function FlagLabels({ action }: { action: Action }) {
  return action.flags.map((flag) => (
    <span key={flag} className="label danger">
      {formatEnumName(Flag[flag])}
    </span>
  ));
}

/** Shows whether `action` can be undone, or nothing if that does not apply. */
export function UndoLabel({ action }: { action: Action }) {
  if (action.readOnly) return <span className="label">read-only</span>;
  if (hasOnlyReads(action) || (isFinal(action) && !action.run)) return null;
  if (action.flags.includes(Flag.IRREVERSIBLE)) return null; // `FlagLabels` shows this.
  if (action.backupExpired) return <span className="label">backup expired</span>;
  if (action.undoable) return <span className="label">undoable</span>;
  return isFinal(action) && !action.pathCount ? null : <span className="label warning">can't be undone</span>;
}
