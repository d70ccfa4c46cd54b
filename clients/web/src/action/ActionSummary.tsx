import { type Action, ActionState } from "@interlock/client";
import type { ReactNode } from "react";
import { buildLink } from "../route";
import { EscapedText } from "../text/EscapedText";
import { formatElapsed } from "../text/format";
import { DescriptionList } from "../ui/DescriptionList";
import { RelativeTime } from "../ui/RelativeTime";
import { formatAgentSession, shortenId } from "./display";
import { FlagLabels, StateLabel, UndoLabel } from "./Labels";

/** The requester, verdict and result of `action`. */
export function ActionSummary({ action }: { action: Action }) {
  const { verdict, run } = action;
  const pending = action.state === ActionState.PENDING;
  const fields: [string, ReactNode][] = [
    ["Branch", action.branch && <code>{renderText(action.branch)}</code>],
    ["Executed by", action.delegated && "The agent itself, through its hooks"],
    ["Rule", verdict?.rule && <code>{renderText(verdict.rule)}</code>],
    [
      "Decided by",
      verdict?.reviewer && `${verdict.reviewer}${verdict.selfApproved ? " (self-approved)" : ""}`,
    ],
    ["Reason", renderText(action.reason)],
    ["Next step", !pending && action.guidance !== run?.summary && renderText(action.guidance)],
    ["Summary", renderText(run?.summary)],
    ["Exit code", action.exitCode?.toString()],
    ["Duration", run?.startedAt && run.completedAt && formatElapsed(run.startedAt, run.completedAt)],
    ["Stopped by", action.cancelledBy],
    ["Undoes", renderLinks(action.reverses)],
    ["Replaced by", renderLinks([action.supersededBy])],
    ["Replaces", renderLinks([action.supersedes])],
  ];
  return (
    <div className="action-summary">
      <p className="labels">
        <StateLabel state={action.state} />
        <span className="muted">
          <b>{renderText(formatAgentSession(action.requester, action.session))}</b> in{" "}
          {renderText(action.workspace)}, <RelativeTime time={action.createdAt} /> ·{" "}
          <code>{shortenId(action.id)}</code>
        </span>
        <FlagLabels action={action} />
        <UndoLabel action={action} />
      </p>
      <DescriptionList items={fields} />
    </div>
  );
}

function renderText(value: string | undefined) {
  return value && <EscapedText text={value} />;
}

function renderLinks(ids: readonly string[]) {
  if (!ids[0]) return null;
  const anchors = ids.slice(0, 10).map((id) => (
    <a key={id} className="id" href={buildLink("history", { id })}>
      {shortenId(id)}
    </a>
  ));
  return [...anchors, ids.length > 10 && `and ${ids.length - 10} more`];
}
