import type { Action } from "@interlock/client";
import { formatAgentSession, formatSubject } from "../action/display";
import { FlagLabels, UndoLabel } from "../action/Labels";
import { buildLink } from "../route";
import { escapeInvisible } from "../text/characters";
import { EscapedText } from "../text/EscapedText";
import { RelativeTime } from "../ui/RelativeTime";

interface Props {
  action: Action;
  current: boolean;
  selected: boolean;
  onToggle: () => void;
}

/** One pending action. `current` marks the one under review, and `selected` checks its checkbox. */
export function QueueRow({ action, current, selected, onToggle }: Props) {
  const name = formatSubject(action);
  return (
    <div className="queue-row">
      <label>
        <input
          type="checkbox"
          aria-label={`Select ${escapeInvisible(name)}`}
          checked={selected}
          onChange={onToggle}
        />
      </label>
      <a href={buildLink("inbox", { id: action.id })} aria-current={current}>
        <span className="spread">
          <b className="truncate">
            <EscapedText text={action.title || name} />
          </b>
          <RelativeTime time={action.createdAt} />
        </span>
        <span className="truncate muted">
          <EscapedText text={formatAgentSession(action.requester, action.session)} /> ·{" "}
          <EscapedText text={action.title ? name : action.workspace} />
        </span>
        <span className="labels">
          <FlagLabels action={action} />
          <UndoLabel action={action} />
          <span className="muted">
            rule <EscapedText text={action.verdict?.rule ?? ""} />
          </span>
        </span>
      </a>
    </div>
  );
}
