import { ActionState, type Delivery } from "@interlock/client";
import { useMutation, useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { formatState, hasFileChanges, shortenId } from "../action/display";
import { listChangedPaths } from "../history/UndoScope";
import { client, fetchPages } from "../server/client";
import { EscapedText } from "../text/EscapedText";
import { Button } from "../ui/Button";
import { Dialog } from "../ui/Dialog";
import { ErrorNotice } from "../ui/Notice";
import { QueryResult } from "../ui/QueryResult";
import { showToast } from "../ui/Toasts";
import { TruncatedList } from "../ui/TruncatedList";
import { refetchDeliveries } from "./queries";
import { isOpen } from "./State";

/** Abandons an open delivery, with or without its changes, or undoes a closed one. */
export function AbandonDialog({ delivery, onClose }: { delivery: Delivery; onClose: () => void }) {
  // Read once on mount. Otherwise a delivery that closes meanwhile would turn "keep" into "undo".
  const [open] = useState(isOpen(delivery));
  const [undo, setUndo] = useState(!open);
  const abandonMutation = useMutation({
    async mutationFn() {
      const undoAction = (
        await client.deliveries.abandonDelivery({ id: delivery.id, undo }).finally(refetchDeliveries)
      ).undo;
      if (undoAction && undoAction.state !== ActionState.EXECUTED)
        throw new Error(`The undo is ${formatState(undoAction.state)}. ${undoAction.guidance}`);
      if (undo)
        showToast(undoAction ? "The delivery's changes are undone." : "The delivery has no changes to undo.");
      onClose();
    },
  });
  const confirmButton = (
    <Button
      className="danger confirm"
      disabled={abandonMutation.isPending}
      onClick={() => abandonMutation.mutate()}
    >
      {!open ? "Undo" : undo ? "Abandon and undo" : "Abandon"} <kbd aria-hidden>Ctrl+Enter</kbd>
    </Button>
  );
  const title = `${open ? "Abandon" : "Undo"} ${delivery.title || shortenId(delivery.id)}`;
  return (
    <Dialog title={<EscapedText text={title} />} footer={confirmButton} onClose={onClose}>
      {open && (
        <>
          <p>This stops the agent and unlocks the worktree. The delivery can't be resumed.</p>
          <div className="choices" role="radiogroup" aria-label="Its changes">
            {[false, true].map((option) => (
              <label key={String(option)}>
                <input type="radio" name="undo" checked={option === undo} onChange={() => setUndo(option)} />
                {option ? "Undo its changes" : "Keep its changes"}
              </label>
            ))}
          </div>
        </>
      )}
      {undo && (
        <p className="muted">The undo is one action, which can be undone too. Later edits are kept.</p>
      )}
      <ChangedPaths agent={delivery.agent} />
      <ErrorNotice error={abandonMutation.error} />
    </Dialog>
  );
}

function ChangedPaths({ agent }: { agent: string }) {
  const changes = useQuery({
    queryKey: ["action", "changes", agent],
    async queryFn() {
      const filter = { requester: agent, withRun: true };
      const pages = await fetchPages((paging) => client.actions.listActions({ filter, ...paging }));
      return pages.flatMap((page) => page.actions).filter(hasFileChanges);
    },
  });
  return (
    <QueryResult query={changes}>
      {(actions) => (
        <div className="box" role="group" aria-label="Changed paths">
          <h3>Changed paths</h3>
          <div className="paths" tabIndex={0}>
            <TruncatedList items={listChangedPaths(actions)} noun="path">
              {(path) => (
                <p key={path} className="mono">
                  <EscapedText text={path} />
                </p>
              )}
            </TruncatedList>
            {actions.length === 0 && <p className="muted">None.</p>}
            {actions.some(({ paths, pathCount }) => paths.length < pathCount) && (
              <p className="muted">This list is truncated. The delivery's actions show all paths.</p>
            )}
          </div>
        </div>
      )}
    </QueryResult>
  );
}
