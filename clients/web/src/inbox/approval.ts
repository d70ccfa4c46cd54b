import { type Action, ActionState, type CreateGrantRequest } from "@interlock/client";
import { formatState, formatSubject } from "../action/display";
import type { buildChoices } from "../diff/selection";
import { client } from "../server/client";
import { queryClient } from "../server/queries";
import type { PreviewState } from "./previews";

interface PartialApproval {
  choices: ReturnType<typeof buildChoices>;
  comment: string;
}

/** The grant's term, and the scope that the reviewer saw. */
export type GrantRequest = Pick<CreateGrantRequest, "term" | "shown">;

/** Approves the displayed digest. The server commits `grant` atomically with the approval. */
export async function approvePreview(
  { id, digest, action }: PreviewState,
  partial?: PartialApproval,
  grant?: GrantRequest,
): Promise<Action> {
  const selection = partial && { choices: partial.choices };
  // Waiting for a command would hold one of the browser's six connections for as long as it runs.
  const detach = action?.family !== "file";
  try {
    return (await client.actions.approve({ id, digest, selection, comment: partial?.comment, grant, detach }))
      .action!;
  } catch (error) {
    void queryClient.invalidateQueries({ queryKey: ["detail", id] });
    throw error;
  }
}

/** Whether the action that an approval returned is approved, executing or executed. */
export function isApprovalSuccessful({ state }: Action): boolean {
  return [ActionState.APPROVED, ActionState.EXECUTING, ActionState.EXECUTED].includes(state);
}

/** Returns the message to show after approving `action`, with guidance if it failed. */
export function formatOutcome(action: Action): string {
  if (isApprovalSuccessful(action)) return `Approved ${formatSubject(action)}`;
  return `${formatSubject(action)} is ${formatState(action.state)}. ${action.guidance || action.reason}`;
}
