import { formatState } from "../action/display";
import { PreviewView } from "../action/PreviewView";
import type { Selector } from "../diff/selection";
import { buildLink } from "../route";
import { Button } from "../ui/Button";
import { Notice } from "../ui/Notice";
import type { PreviewState } from "./previews";

/** Warns that the action's digest has changed, or that it is no longer pending. */
export function StalePreviewNotice({ preview }: { preview: PreviewState }) {
  const { id, action, pending, changed, showLatest } = preview;
  if (changed) {
    const showButton = (
      <Button shortcut="n" onClick={showLatest}>
        Show the new preview
      </Button>
    );
    return (
      <Notice tone="warning" action={showButton}>
        <b>This preview has changed.</b> The action's files were modified. Nothing was written.
      </Notice>
    );
  }
  if (!action || pending) return null;
  return (
    <Notice tone="info" action={<a href={buildLink("history", { id })}>See it in the history</a>}>
      This action is no longer pending: it is {formatState(action.state)}.
    </Notice>
  );
}

/** Renders `preview.displayed`, in grayscale if it is stale. */
export function DisplayedPreview({ preview, selector }: { preview: PreviewState; selector?: Selector }) {
  const { displayed, digest, changed } = preview;
  return (
    displayed?.action && (
      <div key={digest} className={changed ? "stack stale" : "stack"}>
        <PreviewView action={displayed.action} preview={displayed.preview} selector={selector} />
      </div>
    )
  );
}
