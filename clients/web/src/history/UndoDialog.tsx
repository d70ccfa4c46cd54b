import { type Action, ActionState, proposals } from "@interlock/client";
import { useMutation, useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { formatState, shortenId } from "../action/display";
import { PreviewView } from "../action/PreviewView";
import { buildLink } from "../route";
import { client, hasReason } from "../server/client";
import { EscapedText } from "../text/EscapedText";
import { Button } from "../ui/Button";
import { Dialog } from "../ui/Dialog";
import { ErrorNotice, Notice } from "../ui/Notice";
import { QueryResult } from "../ui/QueryResult";
import { showToast } from "../ui/Toasts";
import { Conflict } from "./Conflict";
import { type PathScope, UndoScope } from "./UndoScope";

interface Props {
  title: string;
  actions: readonly Action[];
  notes?: readonly string[];
  onClose: () => void;
}

/** Previews the undo of `actions`, and proposes it with the digest of that preview. */
export function UndoDialog({ title, actions, notes = [], onClose }: Props) {
  const [scope, setScope] = useState<PathScope>({ excludedPaths: [] });
  const proposal = proposals.undo(actions, { paths: scope.explicitPaths, exceptPaths: scope.excludedPaths });
  const plan = useQuery({
    queryKey: ["undo", actions[0]?.id, scope],
    queryFn: () => client.actions.propose({ proposal, validateOnly: true }),
    enabled: (query) => query.state.status === "pending", // Never refetch the preview in the background.
  });
  const planned = plan.error ? undefined : plan.data?.action;
  const undoMutation = useMutation({
    async mutationFn() {
      const { state, guidance } = (await client.actions.propose({ proposal, digest: planned!.digest }))
        .action!;
      if (state !== ActionState.EXECUTED) throw new Error(`The undo is ${formatState(state)}. ${guidance}`);
      showToast("Undone. The undo is in the history, where it can be undone too.");
      onClose();
    },
    onError: () => plan.refetch(),
  });
  const ready = planned && !planned.id && !plan.isFetching && !undoMutation.isPending;
  const confirmButton = (
    <Button className="primary confirm" disabled={!ready} onClick={() => undoMutation.mutate()}>
      Undo <kbd aria-hidden>Ctrl+Enter</kbd>
    </Button>
  );
  return (
    <Dialog variant="wide" title={<EscapedText text={title} />} footer={confirmButton} onClose={onClose}>
      <p className="muted">{[...notes, "Later edits are kept."].join(" ")}</p>
      {hasReason(undoMutation.error, "DIGEST_MISMATCH") ? (
        <Notice tone="warning">
          The files changed after the preview, so nothing was undone. This is the new preview.
        </Notice>
      ) : (
        !plan.error && <ErrorNotice error={undoMutation.error} />
      )}
      <UndoScope actions={actions} scope={scope} onChange={setScope} />
      {hasReason(plan.error, "UNDO_CONFLICT") && plan.error.metadata.paths ? (
        <Conflict error={plan.error} actions={actions} scope={scope} onChange={setScope} />
      ) : planned?.id ? (
        <Notice tone="info">
          It was already undone, by{" "}
          <a href={buildLink("history", { id: planned.id })} onClick={onClose}>
            {shortenId(planned.id)}
          </a>
          . Undoing that redoes it.
        </Notice>
      ) : (
        <QueryResult query={{ data: planned, error: plan.error, refetch: plan.refetch }}>
          {(action) => <PreviewView key={action.digest} action={action} preview={plan.data?.preview} />}
        </QueryResult>
      )}
    </Dialog>
  );
}
