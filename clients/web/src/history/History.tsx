import { ActionState } from "@interlock/client";
import { updateParameters, useRoute } from "../route";
import { ActionDrawer } from "./ActionDrawer";
import { Filters } from "./Filters";
import { Timeline } from "./Timeline";

/** The page with the filtered timeline, and a drawer for the action that the `id` parameter names. */
export function History() {
  const { agent, session, path, state, id } = useRoute((route) => route.parameters);
  const selectedState = ActionState[state as keyof typeof ActionState];
  const states = typeof selectedState === "number" ? [selectedState] : [];
  return (
    <div className="history">
      <h1 className="visually-hidden">History</h1>
      <Filters />
      <Timeline filter={{ requester: agent?.trim(), session: session?.trim(), path: path?.trim(), states }} />
      {id && <ActionDrawer key={id} id={id} onClose={() => updateParameters({ id: undefined })} />}
    </div>
  );
}
