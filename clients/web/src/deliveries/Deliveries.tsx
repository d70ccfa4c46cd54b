import type { Delivery } from "@interlock/client";
import { WorkflowIcon } from "@primer/octicons-react";
import { shortenId } from "../action/display";
import { LoadOlderButton } from "../history/LoadOlderButton";
import { buildLink } from "../route";
import { EscapedText } from "../text/EscapedText";
import { formatCount } from "../text/format";
import { EmptyState, QueryResult } from "../ui/QueryResult";
import { RelativeTime } from "../ui/RelativeTime";
import { SplitView } from "../ui/SplitView";
import { VirtualList } from "../ui/VirtualList";
import { DeliveryView } from "./DeliveryView";
import { useBlockedDeliveries, useDeliveries } from "./queries";
import { DeliveryStateLabel, isOpen, usePendingActions } from "./State";

/** The page that lists deliveries beside the detail of one. Blocked ones are listed however old. */
export function Deliveries() {
  const query = useDeliveries();
  const blocked = useBlockedDeliveries();
  return (
    <QueryResult query={query}>
      {(loaded) => {
        const ids = new Set(loaded.map(({ id }) => id));
        const rows = [...loaded, ...blocked.filter(({ id }) => !ids.has(id))];
        return (
          <SplitView
            title="Deliveries"
            rows={rows}
            defaultId={(blocked[0] ?? rows[0])?.id}
            renderList={(index) => (
              <section className="queue" aria-label="Deliveries">
                <VirtualList
                  label="Deliveries"
                  rows={rows}
                  currentIndex={index}
                  footer={<LoadOlderButton query={query} />}
                >
                  {(delivery) => <DeliveryRow delivery={delivery} current={delivery === rows[index]} />}
                </VirtualList>
              </section>
            )}
            empty={<NoDeliveries />}
          >
            {(id) => <DeliveryView id={id} />}
          </SplitView>
        );
      }}
    </QueryResult>
  );
}

function DeliveryRow({ delivery, current }: { delivery: Delivery; current: boolean }) {
  const { id, title, workspace, step, steps, goalCount, goalsMet } = delivery;
  const pendingCount = usePendingActions(delivery).length;
  const index = steps.findIndex((candidate) => candidate.id === step);
  const progress = [
    isOpen(delivery) && index >= 0 && `step ${index + 1} of ${steps.length}`,
    goalCount > 0 && `${goalsMet} of ${formatCount(goalCount, "goal")} met`,
  ];
  return (
    <div className="queue-row">
      <a href={buildLink("deliveries", { id })} aria-current={current}>
        <span className="spread">
          <b className="truncate">
            <EscapedText text={title || shortenId(id)} />
          </b>
          <RelativeTime time={delivery.createdAt} />
        </span>
        <span className="truncate muted">
          <EscapedText text={`${delivery.package?.name} in ${workspace}`} />
        </span>
        <span className="labels">
          <DeliveryStateLabel delivery={delivery} />
          {pendingCount > 0 && (
            <span className="label warning">{pendingCount.toLocaleString()} in the inbox</span>
          )}
          <span className="muted">{progress.filter(Boolean).join(" · ")}</span>
        </span>
      </a>
    </div>
  );
}

function NoDeliveries() {
  return (
    <EmptyState icon={WorkflowIcon} title="No deliveries">
      A delivery takes agents through a workflow until its goals are met. Bind its roles in{" "}
      <code>.interlock/roles.toml</code>, and start one in the workspace:
      <code className="command">interlock delivery create WORKFLOW "TASK"</code>
    </EmptyState>
  );
}
