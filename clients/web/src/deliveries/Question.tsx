import type { StepProgress } from "@interlock/client";
import { useMutation } from "@tanstack/react-query";
import { type KeyboardEvent, useRef, useState } from "react";
import { client } from "../server/client";
import { EscapedText } from "../text/EscapedText";
import { TextBlock } from "../text/TextBlock";
import { Button } from "../ui/Button";
import { ErrorNotice } from "../ui/Notice";
import { useShortcuts } from "../ui/shortcuts";
import { refetchDeliveries } from "./queries";

/** The form for a waiting step's `question`. The request names `step`, so it can't finish a later one. */
export function Question({ id, step, question }: { id: string; step: StepProgress; question: string }) {
  const [answer, setAnswer] = useState("");
  const textarea = useRef<HTMLTextAreaElement>(null);
  useShortcuts({ f: () => textarea.current?.focus() });
  const finishMutation = useMutation({
    mutationFn: (sendBack: boolean) => client.deliveries.finishStep({ id, step: step.id, answer, sendBack }),
    onSettled: refetchDeliveries,
  });
  const busy = finishMutation.isPending || finishMutation.isSuccess;

  function handleKeyDown({ key, ctrlKey, metaKey, repeat, nativeEvent }: KeyboardEvent) {
    if (repeat || nativeEvent.isComposing) return;
    if (key === "Enter" && (ctrlKey || metaKey) && !busy) finishMutation.mutate(false);
  }
  return (
    <section className="box prose question" aria-label="Question">
      <h3>
        Step <EscapedText text={step.id} /> needs your answer
      </h3>
      <TextBlock text={question} />
      <div className="stack">
        <label className="field">
          Answer (passed to later steps)
          <textarea
            ref={textarea}
            rows={3}
            value={answer}
            onChange={(event) => setAnswer(event.target.value)}
            onKeyDown={handleKeyDown}
          />
        </label>
        <ErrorNotice error={finishMutation.error} />
        <div className="toolbar">
          <Button className="primary" disabled={busy} onClick={() => finishMutation.mutate(false)}>
            Finish the step <kbd aria-hidden>Ctrl+Enter</kbd>
          </Button>
          <Button
            className="danger"
            disabled={busy || !answer.trim()}
            onClick={() => finishMutation.mutate(true)}
          >
            Send back
          </Button>
        </div>
        <small className="muted">Sending back needs an answer, and a workflow with an attempt left.</small>
      </div>
    </section>
  );
}
