import { type Delivery, DeliveryState, type GetDeliveryDetailResponse } from "@interlock/client";
import { useMutation, useQuery } from "@tanstack/react-query";
import { useLayoutEffect, useRef, useState } from "react";
import { shortenId } from "../action/display";
import { buildLink, updateParameters, useRoute } from "../route";
import { client } from "../server/client";
import { EscapedText } from "../text/EscapedText";
import { formatCount } from "../text/format";
import { TextBlock } from "../text/TextBlock";
import { Button } from "../ui/Button";
import { ErrorNotice, Notice } from "../ui/Notice";
import { QueryResult } from "../ui/QueryResult";
import { RelativeTime } from "../ui/RelativeTime";
import { SegmentedControl } from "../ui/SegmentedControl";
import { useShortcuts } from "../ui/shortcuts";
import { BackLink } from "../ui/SplitView";
import { AbandonDialog } from "./AbandonDialog";
import { Actions } from "./Actions";
import { Goals } from "./Goals";
import { Manifest } from "./Manifest";
import { refetchDeliveries } from "./queries";
import { Question } from "./Question";
import { RecoverDialog } from "./RecoverDialog";
import { DeliveryStateLabel, isOpen, usePendingActions } from "./State";
import { Steps } from "./Steps";
import { Entry, POLL_INTERVAL_MS, Transcript } from "./Transcript";

const VIEWS = ["Progress", "Actions", "Transcript", "Manifest"] as const;

/** The detail pane for delivery `id`, with its recover, abandon and undo controls. */
export function DeliveryView({ id }: { id: string }) {
  const query = useQuery({
    queryKey: ["delivery", "detail", id],
    queryFn: () => client.deliveries.getDeliveryDetail({ id }),
    refetchInterval: ({ state }) => (state.data && isOpen(state.data.delivery!) ? POLL_INTERVAL_MS : false),
  });
  const body = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => body.current?.focus(), []); // So that Space and arrows scroll.
  return (
    <section className="review" aria-label="Delivery">
      <div ref={body} className="scroller" tabIndex={0}>
        <div className="stack">
          <BackLink page="deliveries">Deliveries</BackLink>
          <QueryResult query={query}>{(detail) => <Detail detail={detail} />}</QueryResult>
        </div>
      </div>
      {query.data && <Controls delivery={query.data.delivery!} />}
    </section>
  );
}

function Detail({ detail }: { detail: GetDeliveryDetailResponse }) {
  const delivery = detail.delivery!;
  const { id, title, state, creator, workspace, guidance } = delivery;
  const viewParameter = useRoute((route) => route.parameters.view);
  const view = VIEWS.find((name) => name.toLowerCase() === viewParameter) ?? "Progress";
  const showView = (name: string) => updateParameters({ view: name.toLowerCase() });
  useShortcuts({ t: () => showView(VIEWS[(VIEWS.indexOf(view) + 1) % VIEWS.length]!) });
  const pending = usePendingActions(delivery);
  const step = delivery.steps.find((candidate) => candidate.id === delivery.step);
  return (
    <>
      <h2>
        <EscapedText text={title || shortenId(id)} />
      </h2>
      <p className="labels">
        <DeliveryStateLabel delivery={delivery} />
        <span className="muted">
          <b>{creator}</b> in <EscapedText text={workspace} />, <RelativeTime time={delivery.createdAt} /> ·{" "}
          <code>{shortenId(id)}</code>
        </span>
      </p>
      {delivery.reason && (
        <Notice tone={state === DeliveryState.FAILED ? "danger" : "warning"}>
          <code>{delivery.reason}</code> <EscapedText text={guidance} />
        </Notice>
      )}
      {pending[0] && (
        <Notice tone="info">
          This delivery needs your decision on{" "}
          <a href={buildLink("inbox", { id: pending[0].id })}>
            {formatCount(pending.length, "action")} in the inbox
          </a>
          .
        </Notice>
      )}
      {state === DeliveryState.WAITING && step && (
        <Question key={`${step.id}.${step.attempt}`} id={id} step={step} question={detail.question} />
      )}
      <SegmentedControl label="View" names={VIEWS} selected={view} onSelect={showView} />
      {view === "Progress" && <Progress detail={detail} />}
      {view === "Actions" && <Actions delivery={delivery} />}
      {view === "Transcript" && <Transcript delivery={delivery} />}
      {view === "Manifest" && <Manifest delivery={delivery} manifest={detail.manifest} />}
    </>
  );
}

function Progress({ detail: { delivery, manifest, goals, notes } }: { detail: GetDeliveryDetailResponse }) {
  return (
    <>
      {manifest && (
        <section className="box prose" aria-label="Task">
          <h3>Task</h3>
          <TextBlock text={manifest.task} />
        </section>
      )}
      <Steps delivery={delivery!} />
      <Goals delivery={delivery!} goals={goals} />
      {notes.length > 0 && (
        <section className="box" aria-label="Notes">
          <h3>Notes</h3>
          {notes.map((entry, index) => (
            <Entry key={index} entry={entry} />
          ))}
        </section>
      )}
    </>
  );
}

function Controls({ delivery }: { delivery: Delivery }) {
  const [abandoning, setAbandoning] = useState(false);
  const [resolving, setResolving] = useState(false);
  const recovery = useMutation({
    mutationFn: () => client.deliveries.recoverDelivery({ id: delivery.id }),
    onSettled: refetchDeliveries,
  });
  const stopped = delivery.state === DeliveryState.STOPPED;
  const open = isOpen(delivery);
  return (
    <footer>
      {stopped && recovery.error?.message !== delivery.guidance && <ErrorNotice error={recovery.error} />}
      <div className="toolbar">
        {stopped && (
          <Button
            className="primary"
            disabled={recovery.isPending}
            onClick={() => (delivery.interruptedAction ? setResolving(true) : recovery.mutate())}
          >
            {delivery.interruptedAction ? "Recover…" : "Recover"}
          </Button>
        )}
        {delivery.undoneBy ? (
          <a className="button" href={buildLink("history", { id: delivery.undoneBy })}>
            Show the undo
          </a>
        ) : (
          <Button className="danger" onClick={() => setAbandoning(true)}>
            {open ? "Abandon…" : "Undo…"}
          </Button>
        )}
      </div>
      {resolving && <RecoverDialog delivery={delivery} onClose={() => setResolving(false)} />}
      {abandoning && <AbandonDialog delivery={delivery} onClose={() => setAbandoning(false)} />}
    </footer>
  );
}
