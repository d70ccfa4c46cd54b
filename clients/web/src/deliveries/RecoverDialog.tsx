import { type Delivery, Resolution } from "@interlock/client";
import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import { buildLink } from "../route";
import { client } from "../server/client";
import { EscapedText } from "../text/EscapedText";
import { Button } from "../ui/Button";
import { Dialog } from "../ui/Dialog";
import { ErrorNotice } from "../ui/Notice";
import { refetchDeliveries } from "./queries";

const CHOICES = [
  [Resolution.UNDO, "Undo its changes, then run it again"],
  [Resolution.RERUN, "Keep its changes, and run it again"],
  [Resolution.SKIP, "Keep its changes, and skip it"],
] as const;

/** Recovers `delivery`, whose step's command was interrupted, with the resolution that the reviewer selects. */
export function RecoverDialog({ delivery, onClose }: { delivery: Delivery; onClose: () => void }) {
  const [resolution, setResolution] = useState(Resolution.UNSPECIFIED);
  const recovery = useMutation({
    mutationFn: () => client.deliveries.recoverDelivery({ id: delivery.id, resolution }),
    onSuccess: onClose,
    onSettled: refetchDeliveries,
  });
  const confirmButton = (
    <Button
      className="primary confirm"
      disabled={recovery.isPending || resolution === Resolution.UNSPECIFIED}
      onClick={() => recovery.mutate()}
    >
      Recover <kbd aria-hidden>Ctrl+Enter</kbd>
    </Button>
  );
  return (
    <Dialog
      title={<EscapedText text={`Recover step ${delivery.step}`} />}
      footer={confirmButton}
      onClose={onClose}
    >
      <p>
        The step's command did not finish.{" "}
        <a href={buildLink("history", { id: delivery.interruptedAction })}>Its changes</a> may include edits
        that you made since it started.
      </p>
      <div className="choices" role="radiogroup" aria-label="The interrupted command">
        {CHOICES.map(([choice, label]) => (
          <label key={choice}>
            <input
              type="radio"
              name="resolution"
              checked={choice === resolution}
              onChange={() => setResolution(choice)}
            />
            {label}
          </label>
        ))}
      </div>
      <ErrorNotice error={recovery.error} />
    </Dialog>
  );
}
