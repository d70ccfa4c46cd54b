import { type Delivery, type StepProgress, StepState, Tier } from "@interlock/client";
import { EscapedText } from "../text/EscapedText";
import { formatElapsed, formatEnumName } from "../text/format";
import { RelativeTime } from "../ui/RelativeTime";
import { isActive } from "./State";

const TONES: Partial<Record<StepState, string>> = {
  [StepState.RUNNING]: "info",
  [StepState.WAITING]: "warning",
  [StepState.PASSED]: "success",
  [StepState.FAILED]: "danger",
};
const TIER_FAILURES: Partial<Record<Tier, string>> = {
  [Tier.EXECUTION]: "a goal is not met",
  [Tier.SUPERVISOR]: "a protected or out-of-scope path changed",
  [Tier.VERIFICATION]: "the verifier did not agree",
};

/** The state, attempt and duration of each step of `delivery`. */
export function Steps({ delivery }: { delivery: Delivery }) {
  return (
    <section className="box" aria-label="Steps">
      <h3>Steps</h3>
      <ol>
        {delivery.steps.map((step) => (
          <li key={step.id} className="line status-row" aria-current={step.id === delivery.step && "step"}>
            <Step step={step} deliveryActive={isActive(delivery)} />
          </li>
        ))}
      </ol>
    </section>
  );
}

function Step({ step, deliveryActive }: { step: StepProgress; deliveryActive: boolean }) {
  const { id, kind, role, state, attempt, failedTier, startedAt, endedAt } = step;
  const inProgress = state === StepState.RUNNING || state === StepState.WAITING;
  const interrupted = inProgress && !deliveryActive;
  const name = interrupted ? "interrupted" : state ? formatEnumName(StepState[state]) : "not started";
  return (
    <>
      <span className={`label ${(!interrupted && TONES[state]) || ""}`}>{name}</span>
      <div>
        <b>
          <EscapedText text={id} />
        </b>{" "}
        <span className="muted">
          <EscapedText text={[kind, role, attempt > 1 && `attempt ${attempt}`].filter(Boolean).join(" · ")} />
        </span>
        {failedTier > 0 && (
          <p>
            The {formatEnumName(Tier[failedTier])} tier failed: {TIER_FAILURES[failedTier]}.
          </p>
        )}
      </div>
      <span className="end muted">
        {inProgress ? (
          <RelativeTime time={startedAt} />
        ) : (
          state > 0 && endedAt && `took ${formatElapsed(startedAt, endedAt)}`
        )}
      </span>
    </>
  );
}
