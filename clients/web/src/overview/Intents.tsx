import type { Intent } from "@interlock/client";
import { useQuery } from "@tanstack/react-query";
import { formatAgentSession } from "../action/display";
import { buildLink } from "../route";
import { client, fetchPages } from "../server/client";
import { RelativeTime } from "../ui/RelativeTime";
import { type Lease, Leases } from "./Leases";

const MAX_PATHS = 10;

/** The active intents. Each can be released here, unless a delivery holds it. */
export function Intents() {
  const query = useQuery({
    queryKey: ["intent"],
    queryFn: () => fetchPages(client.files.listIntents),
    select: (pages) => pages.flatMap(({ intents }) => intents.map(toLease)),
  });
  const emptyText = "None. An agent can claim paths to stop other agents from changing them.";
  return (
    <Leases
      title="Intents"
      emptyText={emptyText}
      query={query}
      endLabel="Release"
      onEnd={(id) => client.files.releaseIntent({ id })}
    />
  );
}

function toLease({ id, workspace, holder, session, paths, expiresAt, deliveryId }: Intent): Lease {
  if (deliveryId) {
    const control = (
      <a className="button" href={buildLink("deliveries", { id: deliveryId })}>
        Show the delivery
      </a>
    );
    return {
      id,
      workspace,
      holder,
      description: "The whole workspace",
      term: "until the delivery closes",
      control,
    };
  }
  const suffix = paths.length > MAX_PATHS ? ` and ${paths.length - MAX_PATHS} more` : "";
  return {
    id,
    workspace,
    holder: formatAgentSession(holder, session),
    description: paths.slice(0, MAX_PATHS).join(", ") + suffix,
    term: expiresAt ? <RelativeTime time={expiresAt} remaining /> : "until released",
  };
}
