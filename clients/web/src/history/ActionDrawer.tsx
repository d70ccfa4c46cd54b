import { type Action, ActionState, isFinal } from "@interlock/client";
import { UndoIcon } from "@primer/octicons-react";
import { useMutation, useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { ActionSummary } from "../action/ActionSummary";
import { formatSubject, hasFileChanges, shortenId } from "../action/display";
import { PreviewView } from "../action/PreviewView";
import { Diffs } from "../diff/Diffs";
import { buildLink } from "../route";
import { client } from "../server/client";
import { buildDetailQuery } from "../server/queries";
import { EscapedText } from "../text/EscapedText";
import { Button } from "../ui/Button";
import { Dialog } from "../ui/Dialog";
import { ErrorNotice } from "../ui/Notice";
import { QueryResult } from "../ui/QueryResult";
import { Output } from "./Output";
import { UndoDialog } from "./UndoDialog";

/** The details, output and changes of action `id`, with a review, stop or undo control. */
export function ActionDrawer({ id, onClose }: { id: string; onClose: () => void }) {
  const detail = useQuery(buildDetailQuery(id));
  const action = detail.data?.action;
  const [undoing, setUndoing] = useState(false);
  const cancellation = useMutation({ mutationFn: () => client.actions.cancelAction({ id }) });

  function renderControl(action: Action) {
    if (action.state === ActionState.PENDING) {
      return (
        <a className="button primary" href={buildLink("inbox", { id: action.id })}>
          Review in the inbox
        </a>
      );
    }
    if (!isFinal(action)) {
      return (
        <Button className="danger" disabled={cancellation.isPending} onClick={() => cancellation.mutate()}>
          Stop
        </Button>
      );
    }
    if (!hasFileChanges(action) || !action.undoable) return null;
    return (
      <Button onClick={() => setUndoing(true)}>
        <UndoIcon /> Undo…
      </Button>
    );
  }
  const title = <EscapedText text={action ? action.title || formatSubject(action) : shortenId(id)} />;
  return (
    <Dialog variant="drawer" title={title} footer={action && renderControl(action)} onClose={onClose}>
      <ErrorNotice error={cancellation.error} />
      <QueryResult query={detail}>
        {({ action, preview }) =>
          action && (
            <>
              <ActionSummary action={action} />
              <PreviewView action={action} preview={preview} />
              {action.run && !action.backupExpired && <Output action={action} />}
              {hasFileChanges(action) && !preview?.diffs.length && !action.backupExpired && (
                <CapturedChanges action={action} />
              )}
            </>
          )
        }
      </QueryResult>
      {undoing && action && (
        <UndoDialog
          title={`Undo ${action.title || formatSubject(action)}`}
          actions={[action]}
          onClose={() => setUndoing(false)}
        />
      )}
    </Dialog>
  );
}

/** The file changes that were captured while the command of `action` ran. */
function CapturedChanges({ action }: { action: Action }) {
  const change = useQuery({
    queryKey: ["change", action.id],
    queryFn: () => client.files.getChange({ actionId: action.id }),
    staleTime: Infinity,
  });
  return <QueryResult query={change}>{({ diffs }) => <Diffs action={action} diffs={diffs} />}</QueryResult>;
}
