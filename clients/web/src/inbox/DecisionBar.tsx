import { CheckIcon } from "@primer/octicons-react";
import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import { buildChoices, type PreviewSelection } from "../diff/selection";
import { Button } from "../ui/Button";
import { ErrorNotice } from "../ui/Notice";
import { showToast } from "../ui/Toasts";
import { approvePreview, formatOutcome, type GrantRequest, isApprovalSuccessful } from "./approval";
import { GrantButton } from "./GrantButton";
import { type PreviewState, useApprovable } from "./previews";
import { RejectDialog } from "./RejectDialog";

interface Props {
  preview: PreviewState;
  selection: PreviewSelection;
  onDecided: () => void;
}

/** The approve, reject and grant controls. A non-empty `selection` makes the approval partial. */
export function DecisionBar({ preview, selection, onDecided }: Props) {
  const [rejecting, setRejecting] = useState(false);
  const [comment, setComment] = useState("");
  const choices = selection.size
    ? buildChoices(preview.displayed?.preview?.diffs ?? [], selection)
    : undefined;
  const approval = useMutation({
    mutationFn: (grant?: GrantRequest) => approvePreview(preview, choices && { choices, comment }, grant),
    onSuccess(action) {
      showToast(formatOutcome(action));
      if (isApprovalSuccessful(action)) onDecided();
    },
  });
  const busy = approval.isPending || approval.isSuccess;
  const approvable = useApprovable([preview]) && !busy && choices?.length !== 0;
  return (
    <>
      {!preview.changed && <ErrorNotice error={approval.error} />}
      <div className="toolbar">
        <Button
          className="primary"
          shortcut="a"
          disabled={!approvable}
          onClick={() => approval.mutate(undefined)}
        >
          <CheckIcon /> {choices ? "Approve as shown" : "Approve"}
        </Button>
        <Button className="danger" shortcut="r" disabled={busy} onClick={() => setRejecting(true)}>
          Reject…
        </Button>
        {choices ? (
          <input
            className="grow"
            aria-label="Comment for the agent"
            placeholder="Tell the agent what you changed (optional)"
            value={comment}
            onChange={(event) => setComment(event.target.value)}
          />
        ) : (
          <GrantButton preview={preview} approvable={approvable} onConfirm={approval.mutate} />
        )}
        <span className="digest" title={preview.digest}>
          Preview <code>{preview.digest?.slice(0, 12)}</code>
        </span>
      </div>
      {rejecting && (
        <RejectDialog ids={[preview.id]} onRejected={onDecided} onClose={() => setRejecting(false)} />
      )}
    </>
  );
}
