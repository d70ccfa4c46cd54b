import { type Action, isFinal } from "@interlock/client";
import { useQuery } from "@tanstack/react-query";
import { formatAgentSession, hasFileChanges, shortenId } from "../action/display";
import { client, fetchPages } from "../server/client";
import { EscapedText } from "../text/EscapedText";
import { formatCount } from "../text/format";
import { Dialog } from "../ui/Dialog";
import { QueryResult } from "../ui/QueryResult";
import { UndoDialog } from "./UndoDialog";

/** Undoes the entire agent session of `sessionAction`, regardless of the timeline's filters. */
export function UndoSession({ sessionAction, onClose }: { sessionAction: Action; onClose: () => void }) {
  const title = `Undo session ${formatAgentSession(sessionAction.requester, sessionAction.session)}`;
  const selection = useQuery({
    queryKey: ["session", sessionAction.id],
    queryFn: () => listActionsToUndo(sessionAction),
    staleTime: Infinity,
  });
  if (selection.data) return <UndoDialog title={title} {...selection.data} onClose={onClose} />;
  return (
    <Dialog variant="wide" title={<EscapedText text={title} />} onClose={onClose}>
      <QueryResult query={selection}>{() => null}</QueryResult>
    </Dialog>
  );
}

async function listActionsToUndo({ workspace, requester, session }: Action) {
  const filter = { workspaces: [workspace], requester, session, withRun: true };
  // The server's filter also matches linked worktrees, and treats an empty session as any session.
  const sessionActions = (await fetchPages((paging) => client.actions.listActions({ filter, ...paging })))
    .flatMap((page) => page.actions)
    .filter((action) => action.workspace === workspace && action.session === session);
  const ids = new Set(sessionActions.map(({ id }) => id));
  const [actions, notes]: [Action[], string[]] = [[], []];
  for (const action of sessionActions) {
    const isUndo = action.reverses.length > 0;
    if (!isFinal(action)) notes.push(`${shortenId(action.id)} has not finished, so it is excluded.`);
    else if (isUndo && action.reverses.every((id) => ids.has(id)))
      continue; // The server skips actions that are already undone.
    else if (isUndo && action.verdict?.selfApproved)
      notes.push(`${shortenId(action.id)} is a reviewer's undo, so it is kept.`);
    else if (hasFileChanges(action)) actions.push(action);
  }
  if (actions.length === 0) throw new Error(["This session has no change to undo.", ...notes].join(" "));
  return {
    actions,
    notes: [`${formatCount(actions.length, "action")} of this session changed files.`, ...notes],
  };
}
