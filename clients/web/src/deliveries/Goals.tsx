import type { Delivery, GoalStatus } from "@interlock/client";
import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import { buildLink } from "../route";
import { client } from "../server/client";
import { useCommand } from "../server/queries";
import { splitLines } from "../text/characters";
import { EscapedCode, EscapedText } from "../text/EscapedText";
import { TextBlock } from "../text/TextBlock";
import { Button } from "../ui/Button";
import { DescriptionList } from "../ui/DescriptionList";
import { Dialog } from "../ui/Dialog";
import { ErrorNotice } from "../ui/Notice";
import { RelativeTime } from "../ui/RelativeTime";
import { refetchDeliveries } from "./queries";
import { isActive, isOpen } from "./State";

const FIELDS = [
  ["name", "Name", "lint"],
  ["verifyCommand", "Command that must exit with 0", "make lint"],
  ["verifyPattern", "Pattern that its output must match (optional)", ""],
  ["description", "Description (optional)", ""],
] as const;

/** The latest result of each goal, with controls to evaluate and add goals while `delivery` is open. */
export function Goals({ delivery, goals }: { delivery: Delivery; goals: readonly GoalStatus[] }) {
  const { id } = delivery;
  const [adding, setAdding] = useState(false);
  const evaluation = useCommand(() => client.deliveries.evaluateGoals({ id }).then(refetchDeliveries));
  return (
    <section className="box" aria-label="Goals">
      <h3>Goals</h3>
      {goals.map((status) => (
        <Goal key={status.goal?.name} status={status} />
      ))}
      {goals.length === 0 && <p className="line muted">None. A goal is a command that must succeed.</p>}
      {isOpen(delivery) && (
        <div className="line toolbar">
          <Button
            disabled={evaluation.isPending || !goals.length || !isActive(delivery)}
            onClick={() => evaluation.mutate()}
          >
            {evaluation.isPending ? "Evaluating…" : "Evaluate"}
          </Button>
          <Button onClick={() => setAdding(true)}>Add a goal…</Button>
        </div>
      )}
      {adding && (
        <AddGoalDialog
          id={id}
          existingNames={goals.map(({ goal }) => goal!.name)}
          onClose={() => setAdding(false)}
        />
      )}
    </section>
  );
}

function Goal({ status }: { status: GoalStatus }) {
  const { goal, met, setBy, failure, actionId, evaluatedAt, namedFiles } = status;
  const { name, description, verifyCommand, verifyPattern, protects } = goal!;
  const [state, tone] =
    met === undefined ? ["not evaluated", ""] : met ? ["met", "success"] : ["not met", "danger"];
  const renderCode = (text: string) =>
    text && (
      <pre>
        <EscapedCode text={text} />
      </pre>
    );
  return (
    <article className="line status-row" aria-label={name}>
      <span className={`label ${tone}`}>{state}</span>
      <div>
        <b>{name}</b>{" "}
        <span className="muted">
          <EscapedText text={description} />
        </span>
      </div>
      {actionId && (
        <a className="end" href={buildLink("history", { id: actionId })} title="Show the run">
          <RelativeTime time={evaluatedAt} />
        </a>
      )}
      <DescriptionList
        items={[
          ["Runs", renderCode(verifyCommand)],
          ["Expects", renderCode(verifyPattern)],
          ["Protects", renderCode([...protects, ...namedFiles].join(", "))],
          ["Set by", setBy],
        ]}
      />
      {failure && <TextBlock text={failure} />}
    </article>
  );
}

function AddGoalDialog({
  id,
  existingNames,
  onClose,
}: {
  id: string;
  existingNames: readonly string[];
  onClose: () => void;
}) {
  const [goal, setGoal] = useState({ name: "", verifyCommand: "", verifyPattern: "", description: "" });
  const [protects, setProtects] = useState("");
  const name = goal.name.trim();
  const adding = useMutation({
    async mutationFn() {
      // SetGoal would replace the existing goal.
      if (existingNames.includes(name))
        throw new Error(`A goal named ${name} already exists. Choose another name.`);
      const patterns = splitLines(protects).flatMap((line) => line.trim() || []);
      await client.deliveries.setGoal({ id, goal: { ...goal, name, protects: patterns } });
      await refetchDeliveries();
      onClose();
    },
  });
  const ready = name && goal.verifyCommand.trim() && !adding.isPending;
  const confirmButton = (
    <Button className="primary confirm" disabled={!ready} onClick={() => adding.mutate()}>
      Add <kbd aria-hidden>Ctrl+Enter</kbd>
    </Button>
  );
  return (
    <Dialog title="Add a goal" footer={confirmButton} onClose={onClose}>
      {FIELDS.map(([field, label, placeholder]) => (
        <label key={field} className="field">
          {label}
          <input
            placeholder={placeholder}
            autoCapitalize="off"
            spellCheck={false}
            value={goal[field]}
            onChange={(event) => setGoal({ ...goal, [field]: event.target.value })}
          />
        </label>
      ))}
      <label className="field">
        Files that no step may change, one gitignore pattern per line (optional)
        <textarea
          rows={2}
          spellCheck={false}
          value={protects}
          onChange={(event) => setProtects(event.target.value)}
        />
      </label>
      <ErrorNotice error={adding.error} />
    </Dialog>
  );
}
