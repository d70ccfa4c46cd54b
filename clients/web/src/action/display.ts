/** Formatters and predicates for actions, shared by all pages. */

import { type Action, ActionState, Effect, Flag } from "@interlock/client";
import { formatEnumName } from "../text/format";

const LIST_FORMAT = new Intl.ListFormat("en-GB");
const STOPPED_STATES = [ActionState.FAILED, ActionState.CANCELLED];
// In any other final state, an action has a run only if that run was stale and had no effect.
const RAN_STATES = [ActionState.EXECUTED, ActionState.INTERRUPTED, ...STOPPED_STATES];

/** Returns the prefix of `id` that the console displays. */
export function shortenId(id: string): string {
  return id.slice(0, 8);
}

/** Summarizes an action's kind and paths, such as "edit src/app.py". */
export function formatSubject({ family, kind, paths, pathCount }: Action): string {
  const verb = family === "file" ? kind : `${family}.${kind}`;
  if (["move", "rename"].includes(kind) && pathCount === 2) {
    const [from, to] = paths[0]?.effect === Effect.DELETE ? paths : paths.toReversed();
    return `${verb} ${from?.path} → ${to?.path}`;
  }
  const files = paths.filter(({ path }) => !path.startsWith(".git/"));
  const otherCount = files.slice(1).length + pathCount - paths.length;
  const parts = [
    files[0]?.path,
    otherCount > 0 && `${otherCount.toLocaleString()} more`,
    files.length < paths.length && "git's state",
  ].filter((part) => typeof part === "string");
  return paths[0] ? `${verb}${family === "file" ? "" : ":"} ${LIST_FORMAT.format(parts)}` : verb;
}

/** Returns "name/session", or `name` if there is no session. */
export function formatAgentSession(name: string, session: string | undefined): string {
  return session ? `${name}/${session}` : name;
}

/** Returns `state` in lowercase words, such as "approved not executing". */
export function formatState(state: ActionState): string {
  return formatEnumName(ActionState[state]);
}

/** Whether the action's path list is complete, not empty, and has only reads. */
export function hasOnlyReads({ paths, pathCount }: Action): boolean {
  return pathCount > 0 && pathCount === paths.length && paths.every(({ effect }) => effect === Effect.READ);
}

/** Whether `action` ran and changed files. A failed file action lists paths that it did not change. */
export function hasFileChanges(action: Action): boolean {
  const ran =
    RAN_STATES.includes(action.state) && !(action.family === "file" && STOPPED_STATES.includes(action.state));
  // An action never lists its paths outside the workspace.
  const hasOutsideChanges = action.undoable && action.flags.includes(Flag.OUTSIDE_WORKSPACE);
  return ran && Boolean(action.run) && (hasOutsideChanges || (action.pathCount > 0 && !hasOnlyReads(action)));
}
