import type { Action, FileDiff } from "@interlock/client";
import { useLayoutEffect, useRef, useState } from "react";
import { ActionSummary } from "../action/ActionSummary";
import { formatSubject } from "../action/display";
import { isAmendable } from "../diff/Diffs";
import { type PreviewSelection, type Selector, withFileSelection } from "../diff/selection";
import { EscapedText } from "../text/EscapedText";
import { HiddenContentWarning, HiddenCountContext, useHiddenCounts } from "../ui/HiddenContent";
import { QueryResult } from "../ui/QueryResult";
import { useShortcuts } from "../ui/shortcuts";
import { BackLink } from "../ui/SplitView";
import { AmendDialog } from "./AmendDialog";
import { DecisionBar } from "./DecisionBar";
import { DisplayedPreview, StalePreviewNotice } from "./DisplayedPreview";
import { usePreviews } from "./previews";

const ACCEPT_ALL: PreviewSelection = new Map();

/** The review pane for action `id`: its summary, preview and decision controls. */
export function Review({ id, onDecided }: { id: string; onDecided: (action: Action) => void }) {
  const preview = usePreviews([id])[0]!;
  const { action, displayed, digest, pending, changed } = preview;
  // Hunk numbers and amendments are valid only for the digest that they were made under.
  const [stored, setStored] = useState({ digest, selection: ACCEPT_ALL });
  const selection = stored.digest === digest ? stored.selection : ACCEPT_ALL;
  const [amendedDiff, setAmendedDiff] = useState<FileDiff>();
  const setFileSelection: Selector["setFileSelection"] = (diff, fileSelection) =>
    setStored({ digest, selection: withFileSelection(selection, diff, fileSelection) });
  const selector =
    displayed?.divisible && pending && !changed
      ? { selection, setFileSelection, amend: setAmendedDiff }
      : undefined;

  const [hiddenCounts, addHiddenCount] = useHiddenCounts();
  const body = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    if (!document.activeElement?.matches("input")) body.current?.focus(); // So that Space and arrows scroll.
  }, []);
  useShortcuts({
    p: () => body.current?.querySelector<HTMLElement>(".selection-toggle input")?.focus(),
    e: selector && (() => setAmendedDiff(displayed?.preview?.diffs.find(isAmendable))),
  });
  return (
    <section className="review" aria-label="Review">
      <div ref={body} className="scroller" tabIndex={0}>
        <div className="stack">
          <BackLink page="inbox">Inbox</BackLink>
          <QueryResult query={preview.query}>
            {({ action }) => (
              <>
                <h2>
                  <EscapedText text={action!.title || formatSubject(action!)} />
                </h2>
                <ActionSummary action={action!} />
                <HiddenCountContext value={addHiddenCount}>
                  <DisplayedPreview preview={preview} selector={selector} />
                </HiddenCountContext>
              </>
            )}
          </QueryResult>
        </div>
      </div>
      {action && (
        <footer>
          <StalePreviewNotice preview={preview} />
          {pending && !changed && <HiddenContentWarning counts={hiddenCounts} />}
          {pending && (
            <DecisionBar
              key={digest}
              preview={preview}
              selection={selection}
              onDecided={() => onDecided(action)}
            />
          )}
        </footer>
      )}
      {amendedDiff && (
        <AmendDialog
          preview={preview}
          path={amendedDiff.path}
          fileSelection={selection.get(amendedDiff.path)}
          onSave={(amendment) => setFileSelection(amendedDiff, amendment && { amendment })}
          onClose={() => setAmendedDiff(undefined)}
        />
      )}
    </section>
  );
}
