import type { Action } from "@interlock/client";
import { useState } from "react";
import { Button } from "../ui/Button";
import { useShortcuts } from "../ui/shortcuts";
import { VirtualList } from "../ui/VirtualList";
import { BatchReview } from "./BatchReview";
import { QueueRow } from "./QueueRow";
import { RejectDialog } from "./RejectDialog";

interface Props {
  pending: readonly Action[];
  currentIndex: number;
  onDecided: (...actions: Action[]) => void;
}

/** The list of pending actions, with multi-select for batch review and rejection. */
export function Queue({ pending, currentIndex, onDecided }: Props) {
  const [checkedIds, setCheckedIds] = useState<ReadonlySet<string>>(new Set());
  const [batch, setBatch] = useState<{ dialog: "review" | "reject"; actions: Action[] }>();
  const pendingIds = pending.map(({ id }) => id);
  const selectedIds = pendingIds.filter((id) => checkedIds.has(id));
  const makeDialogOpener = (dialog: "review" | "reject") => () =>
    setBatch({ dialog, actions: pending.filter(({ id }) => checkedIds.has(id)) });
  const batchIds = batch?.actions.map(({ id }) => id) ?? [];
  const closeDialog = () => setBatch(undefined);
  const toggleAll = () => setCheckedIds(new Set(selectedIds.length ? [] : pendingIds));

  function toggleAction(id: string | undefined) {
    const next = new Set(selectedIds);
    if (id && !next.delete(id)) next.add(id);
    setCheckedIds(next);
  }
  useShortcuts({ x: () => toggleAction(pendingIds[currentIndex]), "*": toggleAll });
  return (
    <section className="queue" aria-label="Queue">
      <div className="toolbar">
        <label className="grow">
          <input
            type="checkbox"
            aria-label="Select all"
            checked={selectedIds.length > 0}
            ref={(checkbox) =>
              void (
                checkbox &&
                (checkbox.indeterminate = selectedIds.length > 0 && selectedIds.length < pendingIds.length)
              )
            }
            onChange={toggleAll}
          />
          <b>
            {selectedIds.length
              ? `${selectedIds.length.toLocaleString()} selected`
              : `${pendingIds.length.toLocaleString()} pending`}
          </b>
        </label>
        {selectedIds.length > 0 && (
          <>
            <Button shortcut="b" onClick={makeDialogOpener("review")}>
              Review
            </Button>
            <Button className="danger" shortcut="R" onClick={makeDialogOpener("reject")}>
              Reject…
            </Button>
          </>
        )}
      </div>
      <VirtualList label="Pending actions" rows={pending} currentIndex={currentIndex}>
        {(action) => (
          <QueueRow
            action={action}
            current={action.id === pendingIds[currentIndex]}
            selected={checkedIds.has(action.id)}
            onToggle={() => toggleAction(action.id)}
          />
        )}
      </VirtualList>
      {batch?.dialog === "review" && (
        <BatchReview selectedIds={batchIds} onApproved={onDecided} onClose={closeDialog} />
      )}
      {batch?.dialog === "reject" && (
        <RejectDialog ids={batchIds} onRejected={() => onDecided(...batch.actions)} onClose={closeDialog} />
      )}
    </section>
  );
}
