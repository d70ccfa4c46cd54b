import type { CreateGrantRequest, Grant } from "@interlock/client";
import { useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { formatGrantScope } from "../action/grantScope";
import { client } from "../server/client";
import { EscapedText } from "../text/EscapedText";
import { Button } from "../ui/Button";
import { Dialog } from "../ui/Dialog";
import type { GrantRequest } from "./approval";
import type { PreviewState } from "./previews";

const TERMS = {
  "For 30 minutes": {
    case: "duration",
    value: { $typeName: "google.protobuf.Duration", seconds: 1800n, nanos: 0 },
  },
  "For 20 uses": { case: "uses", value: 20 },
  "For this agent session": { case: "session", value: true },
  "Always, in this workspace": { case: "always", value: true },
} satisfies Record<string, CreateGrantRequest["term"]>;
type Term = keyof typeof TERMS;

interface Props {
  preview: PreviewState;
  approvable: boolean;
  onConfirm: (grant: GrantRequest) => void;
}

/** Opens a dialog that approves the action with a grant. Hidden unless the server can draft one. */
export function GrantButton({ preview: { id, digest }, approvable, onConfirm }: Props) {
  const [displayedGrant, setDisplayedGrant] = useState<Grant>();
  const [term, setTerm] = useState<Term>("For 30 minutes");
  const draft = useQuery({
    queryKey: ["draft", id, digest],
    queryFn: () => client.actions.createGrant({ id, term: TERMS["For 30 minutes"], validateOnly: true }),
  }).data?.grant;
  function confirmGrant() {
    onConfirm({ term: TERMS[term], shown: displayedGrant?.likeness });
    setDisplayedGrant(undefined);
  }
  const confirmButton = (
    <Button className="primary confirm" disabled={!approvable} onClick={confirmGrant}>
      Grant and approve <kbd aria-hidden>Ctrl+Enter</kbd>
    </Button>
  );
  return (
    <>
      {draft && (
        <Button shortcut="g" disabled={!approvable} onClick={() => setDisplayedGrant(draft)}>
          Allow similar actions…
        </Button>
      )}
      {displayedGrant && (
        <Dialog
          title="Allow similar actions"
          footer={confirmButton}
          onClose={() => setDisplayedGrant(undefined)}
        >
          <p>
            Let <b>{displayedGrant.agent}</b> do this without approval in <b>{displayedGrant.workspace}</b>:
          </p>
          <p className="box line mono">
            <EscapedText text={formatGrantScope(displayedGrant.likeness)} />
          </p>
          <div className="choices" role="radiogroup" aria-label="Grant term">
            {(Object.keys(TERMS) as Term[]).map((option) => (
              <label key={option}>
                <input type="radio" name="term" checked={option === term} onChange={() => setTerm(option)} />
                {option}
              </label>
            ))}
          </div>
          <p className="muted">
            Flagged actions still need approval. You can revoke the grant on the Overview page.
          </p>
        </Dialog>
      )}
    </>
  );
}
