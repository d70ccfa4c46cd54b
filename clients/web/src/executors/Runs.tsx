import { PlayIcon } from "@primer/octicons-react";
import { useState } from "react";
import { ActionDrawer } from "../history/ActionDrawer";
import { ActionRow } from "../history/ActionRow";
import { LoadOlderButton } from "../history/LoadOlderButton";
import { useActions } from "../history/queries";
import { Dialog } from "../ui/Dialog";
import { EmptyState, QueryResult } from "../ui/QueryResult";

/** A drawer that lists the actions of `family` that have a run. */
export function Runs({ family, onClose }: { family: string; onClose: () => void }) {
  const query = useActions({ family, withRun: true });
  const [openActionId, setOpenActionId] = useState<string>();
  return (
    <Dialog variant="drawer" title={`Runs of ${family}`} onClose={onClose}>
      <QueryResult query={query}>
        {(actions) =>
          actions.length ? (
            <div>
              {actions.map((action) => (
                <ActionRow key={action.id} action={action} onOpen={() => setOpenActionId(action.id)} />
              ))}
              <LoadOlderButton query={query} />
            </div>
          ) : (
            <EmptyState icon={PlayIcon} title="No runs">
              This executor has not run any action.
            </EmptyState>
          )
        }
      </QueryResult>
      {openActionId && <ActionDrawer id={openActionId} onClose={() => setOpenActionId(undefined)} />}
    </Dialog>
  );
}
