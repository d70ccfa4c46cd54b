import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import { client, hasReason } from "../server/client";
import { formatCount } from "../text/format";
import { Button } from "../ui/Button";
import { Dialog } from "../ui/Dialog";
import { ErrorNotice } from "../ui/Notice";
import { showToast } from "../ui/Toasts";

interface Props {
  ids: readonly string[];
  onRejected?: () => void;
  onClose: () => void;
}

/** Rejects the actions `ids` with one comment. Skips those that are already decided. */
export function RejectDialog({ ids, onRejected, onClose }: Props) {
  const [comment, setComment] = useState("");
  const rejection = useMutation({
    async mutationFn() {
      let decidedCount = 0;
      for (const id of ids) {
        try {
          await client.actions.reject({ id, comment });
        } catch (error) {
          if (!hasReason(error, "ALREADY_DECIDED")) throw error;
          decidedCount++;
        }
      }
      showToast(
        `Rejected ${formatCount(ids.length - decidedCount, "action")}${decidedCount ? `; ${decidedCount} had already been decided` : ""}`,
      );
      onClose();
      onRejected?.();
    },
  });
  const confirmButton = (
    <Button className="danger confirm" disabled={rejection.isPending} onClick={() => rejection.mutate()}>
      Reject <kbd aria-hidden>Ctrl+Enter</kbd>
    </Button>
  );
  return (
    <Dialog title={`Reject ${formatCount(ids.length, "action")}`} footer={confirmButton} onClose={onClose}>
      <label className="field">
        Comment for the agent (optional)
        <textarea rows={4} value={comment} onChange={(event) => setComment(event.target.value)} />
      </label>
      <ErrorNotice error={rejection.error} />
    </Dialog>
  );
}
