import type { Action } from "@interlock/client";
import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import { ActionSummary } from "../action/ActionSummary";
import { formatSubject } from "../action/display";
import { hasReason } from "../server/client";
import { EscapedText } from "../text/EscapedText";
import { formatCount } from "../text/format";
import { Button } from "../ui/Button";
import { Dialog } from "../ui/Dialog";
import { HiddenContentWarning, HiddenCountContext, useHiddenCounts } from "../ui/HiddenContent";
import { ErrorNotice } from "../ui/Notice";
import { QueryResult } from "../ui/QueryResult";
import { showToast } from "../ui/Toasts";
import { approvePreview, formatOutcome, isApprovalSuccessful } from "./approval";
import { DisplayedPreview, StalePreviewNotice } from "./DisplayedPreview";
import { useApprovable, usePreviews } from "./previews";

const BATCH_SIZE = 25;

interface Props {
  selectedIds: readonly string[];
  onApproved: (...actions: Action[]) => void;
  onClose: () => void;
}

/** Reviews up to `BATCH_SIZE` actions in one drawer, and approves each by its displayed digest. */
export function BatchReview({ selectedIds, onApproved, onClose }: Props) {
  const [ids, setIds] = useState(selectedIds.slice(0, BATCH_SIZE));
  const [deferredCount] = useState(selectedIds.length - ids.length);
  const [failures, setFailures] = useState<Record<string, Error>>({});
  const [hiddenCounts, addHiddenCount] = useHiddenCounts();
  const previews = usePreviews(ids);
  const loaded = previews.every(({ query }) => !query.isPending);
  const currentPreviews = previews.filter(({ pending, changed }) => pending && !changed);
  const changedCount = previews.filter(({ changed }) => changed).length;

  const approval = useMutation({
    async mutationFn() {
      const errors: Record<string, Error> = {};
      const remainingIds = new Set(ids);
      for (const preview of currentPreviews) {
        try {
          const action = await approvePreview(preview);
          if (isApprovalSuccessful(action)) remainingIds.delete(preview.id);
          else errors[preview.id] = new Error(formatOutcome(action));
        } catch (error) {
          if (hasReason(error, "UNAVAILABLE", "UNAUTHENTICATED")) throw error;
          if (!hasReason(error, "FILE_CHANGED", "DIGEST_MISMATCH")) errors[preview.id] = error as Error;
        }
      }
      showToast(`Approved ${formatCount(ids.length - remainingIds.size, "action")}`);
      onApproved(
        ...currentPreviews.flatMap(({ id, action }) => (action && !remainingIds.has(id) ? [action] : [])),
      );
      setFailures(errors);
      setIds([...remainingIds]);
      if (remainingIds.size === 0) onClose();
    },
  });
  const approvable = useApprovable(currentPreviews) && loaded && !approval.isPending;
  const footer = (
    <>
      <span className="muted grow">
        {changedCount > 0 && `${formatCount(changedCount, "changed preview")} excluded until reviewed. `}
        {deferredCount > 0 && `${deferredCount.toLocaleString()} more stay selected for the next batch.`}
      </span>
      <HiddenContentWarning counts={hiddenCounts} />
      <Button className="primary confirm" disabled={!approvable} onClick={() => approval.mutate()}>
        Approve {formatCount(currentPreviews.length, "action")} <kbd aria-hidden>Ctrl+Enter</kbd>
      </Button>
    </>
  );
  return (
    <Dialog
      variant="drawer"
      title={`Review ${formatCount(ids.length, "action")}`}
      footer={footer}
      onClose={onClose}
    >
      <ErrorNotice error={approval.error} />
      {previews.map((preview) => (
        <article key={preview.id} className="stack batch-item">
          <QueryResult query={preview.query}>
            {({ action }) => (
              <>
                <h3>
                  <EscapedText text={action!.title || formatSubject(action!)} />
                </h3>
                <ActionSummary action={action!} />
                <ErrorNotice error={failures[preview.id]} />
                <StalePreviewNotice preview={preview} />
                <HiddenCountContext value={currentPreviews.includes(preview) ? addHiddenCount : undefined}>
                  <DisplayedPreview preview={preview} />
                </HiddenCountContext>
              </>
            )}
          </QueryResult>
        </article>
      ))}
    </Dialog>
  );
}
