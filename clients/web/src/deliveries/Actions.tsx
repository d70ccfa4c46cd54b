import type { Delivery } from "@interlock/client";
import { useState } from "react";
import { ActionDrawer } from "../history/ActionDrawer";
import { ActionRow } from "../history/ActionRow";
import { LoadOlderButton } from "../history/LoadOlderButton";
import { useActions } from "../history/queries";
import { buildLink } from "../route";
import { EscapedText } from "../text/EscapedText";
import { QueryResult } from "../ui/QueryResult";

/** A delivery's actions, newest first, grouped by agent session, which is the step and attempt. */
export function Actions({ delivery: { agent } }: { delivery: Delivery }) {
  const query = useActions({ requester: agent });
  const [openActionId, setOpenActionId] = useState<string>();
  return (
    <>
      <QueryResult query={query}>
        {(actions) => (
          <>
            {actions.length === 0 && <p className="muted">This delivery has no actions.</p>}
            {[...Map.groupBy(actions, (action) => action.session)].map(([session, sessionActions]) => (
              <section key={session} className="box">
                <h3>
                  <EscapedText text={session.replace(/\.(\d+)$/, ", attempt $1") || agent} />
                </h3>
                {sessionActions.map((action) => (
                  <ActionRow key={action.id} action={action} onOpen={() => setOpenActionId(action.id)} />
                ))}
              </section>
            ))}
            <LoadOlderButton query={query} />
            <p>
              <a href={buildLink("history", { agent })}>Show them in the history</a>
            </p>
          </>
        )}
      </QueryResult>
      {openActionId && <ActionDrawer id={openActionId} onClose={() => setOpenActionId(undefined)} />}
    </>
  );
}
