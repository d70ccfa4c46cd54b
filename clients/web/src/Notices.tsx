import { client } from "./server/client";
import { useLive } from "./server/live";
import { useLogin } from "./server/login";
import { useCommand, useStatus, useUnreachableMachines } from "./server/queries";
import { EscapedText } from "./text/EscapedText";
import { Button } from "./ui/Button";
import { Notice } from "./ui/Notice";

/** Banners shown on every page: connection, login, freeze and policy problems. */
export function Notices() {
  const offline = useLive((live) => live.connection === "reconnecting");
  const loginError = useLogin((login) => login.errorMessage);
  const status = useStatus().data;
  const unreachable = useUnreachableMachines();
  const thaw = useCommand(() => client.actions.setFreeze({ frozen: false }));
  return (
    <div className="notices">
      {offline && (
        <Notice tone="danger">
          The server is unavailable, so this page may be out of date. It reconnects automatically.
        </Notice>
      )}
      {unreachable && (
        <Notice tone="warning">
          No response from <EscapedText text={unreachable} />. Deliveries, intents and backups there are
          omitted.
        </Notice>
      )}
      {loginError && (
        <Notice
          tone="warning"
          action={<Button onClick={() => useLogin.setState({ errorMessage: "" })}>Dismiss</Button>}
        >
          {loginError} Your previous login is still active.
        </Notice>
      )}
      {status?.freeze?.frozen && (
        <Notice tone="info" action={<Button onClick={() => thaw.mutate()}>Thaw</Button>}>
          Frozen by {status.freeze.reviewer}. Every agent proposal needs approval.
        </Notice>
      )}
      {status?.policyProblems.map((text) => (
        <Notice key={text} tone="warning">
          <EscapedText text={text} />
        </Notice>
      ))}
    </div>
  );
}
