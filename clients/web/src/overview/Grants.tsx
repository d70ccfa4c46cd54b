import type { Grant } from "@interlock/client";
import { useQuery } from "@tanstack/react-query";
import { formatAgentSession } from "../action/display";
import { formatGrantScope } from "../action/grantScope";
import { client, fetchPages } from "../server/client";
import { formatCount } from "../text/format";
import { RelativeTime } from "../ui/RelativeTime";
import { type Lease, Leases } from "./Leases";

const POLL_INTERVAL_MS = 5000; // Using a grant, or its expiry, emits no event.

/** The active grants, each with a button to revoke it. */
export function Grants() {
  const query = useQuery({
    queryKey: ["grant"],
    queryFn: async () =>
      (await fetchPages(client.actions.listGrants)).flatMap(({ grants }) => grants.map(toLease)),
    refetchInterval: POLL_INTERVAL_MS,
  });
  const emptyText = "None. “Allow similar actions” in the inbox creates a grant, which skips approval.";
  return (
    <Leases
      title="Grants"
      emptyText={emptyText}
      query={query}
      endLabel="Revoke"
      onEnd={(id) => client.actions.revokeGrant({ id })}
    />
  );
}

function toLease(grant: Grant): Lease {
  const { id, workspace, agent, session, likeness } = grant;
  return {
    id,
    workspace,
    holder: formatAgentSession(agent, session),
    description: formatGrantScope(likeness),
    term: renderTerm(grant),
  };
}

function renderTerm({ session, expiresAt, maxUses, uses }: Grant) {
  if (session !== undefined) return "for this session";
  if (expiresAt) return <RelativeTime time={expiresAt} remaining />;
  return maxUses ? `${formatCount(maxUses - uses, "use")} left` : "always";
}
