import type { Action } from "@interlock/client";
import { formatSubject } from "../action/display";
import { FlagLabels, StateLabel } from "../action/Labels";
import { EscapedText } from "../text/EscapedText";
import { RelativeTime } from "../ui/RelativeTime";

/** A one-line summary of `action`. It shows no file content, command text or output. */
export function ActionRow({ action, onOpen }: { action: Action; onOpen: () => void }) {
  const { title, verdict, exitCode } = action;
  return (
    <button type="button" className="action-row" onClick={onOpen}>
      <span className="state">
        <StateLabel state={action.state} />
      </span>
      <span className="truncate grow">
        <EscapedText text={title || formatSubject(action)} />
        <span className="muted">
          {title && <EscapedText text={formatSubject(action)} />}
          {exitCode ? ` exit ${exitCode}` : ""}
        </span>
      </span>
      <span className="aside">
        <FlagLabels action={action} />
        <EscapedText text={verdict?.reviewer ? `by ${verdict.reviewer}` : `rule ${verdict?.rule}`} />
      </span>
      <RelativeTime time={action.createdAt} />
    </button>
  );
}
