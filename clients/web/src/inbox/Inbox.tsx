import type { Action } from "@interlock/client";
import { CheckCircleIcon } from "@primer/octicons-react";
import { updateParameters, useRoute } from "../route";
import { useLive } from "../server/live";
import { toMillis } from "../text/format";
import { EmptyState, Loading } from "../ui/QueryResult";
import { SplitView } from "../ui/SplitView";
import { Queue } from "./Queue";
import { Review } from "./Review";

/** The action revisions decided in this tab, by id. The watch may not have reported them yet. */
const decidedRevisions = new Map<string, bigint>();

function isUndecided({ id, revision }: Action): boolean {
  return revision > (decidedRevisions.get(id) ?? -1n);
}

function advanceToNextAction(...actions: Action[]): void {
  for (const { id, revision } of actions) decidedRevisions.set(id, revision);
  const { page, parameters } = useRoute.getState();
  const currentAction = actions.find(({ id }) => id === parameters.id);
  if (page !== "inbox" || !currentAction) return;
  const remaining = useLive.getState().pending.filter(isUndecided);
  updateParameters({
    id: (
      remaining.find(({ createdAt }) => toMillis(createdAt) >= toMillis(currentAction.createdAt)) ??
      remaining[0]
    )?.id,
  });
}

/** The page that lists pending actions beside the review of one of them. */
export function Inbox() {
  const { open, pending } = useLive();
  useRoute(); // Re-render after `advanceToNextAction`, which changes the first undecided action.
  if (!open) return <Loading />;
  return (
    <SplitView
      title="Inbox"
      rows={pending}
      defaultId={pending.find(isUndecided)?.id}
      renderList={(currentIndex) => (
        <Queue pending={pending} currentIndex={currentIndex} onDecided={advanceToNextAction} />
      )}
      empty={
        <EmptyState icon={CheckCircleIcon} title="No pending actions">
          Actions that need your approval appear here.
        </EmptyState>
      }
    >
      {(id) => <Review id={id} onDecided={advanceToNextAction} />}
    </SplitView>
  );
}
