import type { Action } from "@interlock/client";
import { HistoryIcon, UndoIcon } from "@primer/octicons-react";
import { useState } from "react";
import { formatAgentSession, hasFileChanges } from "../action/display";
import { updateParameters } from "../route";
import { escapeInvisible } from "../text/characters";
import { EscapedText } from "../text/EscapedText";
import { Button } from "../ui/Button";
import { EmptyState, QueryResult } from "../ui/QueryResult";
import { VirtualList } from "../ui/VirtualList";
import { ActionRow } from "./ActionRow";
import { LoadOlderButton } from "./LoadOlderButton";
import { type Filter, useActions } from "./queries";
import { UndoSession } from "./UndoSession";

const COLLAPSED_ROW_COUNT = 8;

type Row = { id: string } & (
  | { type: "session"; actions: Action[] }
  | { type: "action"; action: Action }
  | { type: "expander"; session: string; hiddenCount: number }
);

/** The actions that match `filter`, grouped by agent session, most recently active first. */
export function Timeline({ filter }: { filter: Filter }) {
  const query = useActions(filter);
  const [expandedSessions, setExpandedSessions] = useState<ReadonlySet<string>>(new Set());
  const [undoTarget, setUndoTarget] = useState<Action>();

  function renderRow(row: Row) {
    if (row.type === "session") return <SessionHeader actions={row.actions} onUndo={setUndoTarget} />;
    if (row.type === "action")
      return <ActionRow action={row.action} onOpen={() => updateParameters({ id: row.id })} />;
    return (
      <button
        type="button"
        className="action-row expander"
        onClick={() => setExpandedSessions(new Set(expandedSessions).add(row.session))}
      >
        Show {row.hiddenCount.toLocaleString()} earlier
      </button>
    );
  }
  return (
    <>
      <QueryResult query={query}>
        {(actions) =>
          actions.length ? (
            <VirtualList
              label="Timeline"
              rows={buildRows(actions, expandedSessions)}
              footer={<LoadOlderButton query={query} />}
            >
              {renderRow}
            </VirtualList>
          ) : (
            <EmptyState icon={HistoryIcon} title="No actions">
              {Object.values(filter).flat().some(Boolean)
                ? "None match these filters. Names and paths must match exactly."
                : "Everything that agents propose is recorded here."}
            </EmptyState>
          )
        }
      </QueryResult>
      {undoTarget && <UndoSession sessionAction={undoTarget} onClose={() => setUndoTarget(undefined)} />}
    </>
  );
}

function buildRows(actions: Action[], expandedSessions: ReadonlySet<string>): Row[] {
  const sessions = Map.groupBy(actions, (action) =>
    JSON.stringify([action.workspace, action.requester, action.session]),
  );
  return [...sessions].flatMap(([session, sessionActions]): Row[] => {
    const visibleActions =
      expandedSessions.has(session) || sessions.size === 1
        ? sessionActions
        : sessionActions.slice(0, COLLAPSED_ROW_COUNT);
    const hiddenCount = sessionActions.length - visibleActions.length;
    return [
      { id: session, type: "session", actions: sessionActions },
      ...visibleActions.map((action): Row => ({ id: action.id, type: "action", action })),
      ...(hiddenCount
        ? [{ id: `${session} expander`, type: "expander", session, hiddenCount } as const]
        : []),
    ];
  });
}

function SessionHeader({ actions, onUndo }: { actions: Action[]; onUndo: (action: Action) => void }) {
  const latest = actions[0]!;
  const name = formatAgentSession(latest.requester, latest.session);
  return (
    <div className="session-head">
      <span className="avatar" aria-hidden>
        {[...latest.requester][0]}
      </span>
      <h2 className="truncate">
        <EscapedText text={name} /> <span className="muted">in {latest.workspace}</span>
      </h2>
      {actions.some(hasFileChanges) && (
        <Button aria-label={`Undo session ${escapeInvisible(name)}`} onClick={() => onUndo(latest)}>
          <UndoIcon /> Undo session…
        </Button>
      )}
    </div>
  );
}
