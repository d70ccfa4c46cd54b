import { client } from "../server/client";
import { useCommand, useStatus } from "../server/queries";
import { EscapedText } from "../text/EscapedText";
import { Button } from "../ui/Button";
import { Activity } from "./Activity";
import { Backups } from "./Backups";
import { Grants } from "./Grants";
import { Intents } from "./Intents";

/** The page with activity, backups, grants, intents and the freeze control. */
export function Overview() {
  const status = useStatus().data;
  const freeze = useCommand(() => client.actions.setFreeze({ frozen: true }));
  return (
    <div className="scroller" tabIndex={0}>
      <div className="page stack">
        <div className="toolbar">
          <h1>Overview</h1>
          {status && (
            <span className="muted grow">
              Policy <EscapedText text={status.policy} /> · Interlock {status.version}
            </span>
          )}
          {status && !status.freeze?.frozen && <Button onClick={() => freeze.mutate()}>Freeze agents</Button>}
        </div>
        <div className="cards">
          <Activity />
          <Backups />
        </div>
        <Grants />
        <Intents />
      </div>
    </div>
  );
}
