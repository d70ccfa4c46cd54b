import type { WorkflowPackage } from "@interlock/client";
import { useQuery } from "@tanstack/react-query";
import { useDeliveries } from "../deliveries/queries";
import { buildLink } from "../route";
import { client, fetchPages } from "../server/client";
import { formatCount, toMillis } from "../text/format";

/** Counts the deliveries started and workflows published after `since`, in epoch milliseconds. */
export function DeliveryStats({ since }: { since: number }) {
  const { data: deliveries = [], hasNextPage } = useDeliveries();
  const { data: workflows = [] } = useQuery({ queryKey: ["workflow"], queryFn: listWorkflows });
  const startedCount = deliveries.filter(({ createdAt }) => toMillis(createdAt) >= since).length;
  const publishedCount = workflows.filter(({ publishedAt }) => toMillis(publishedAt) >= since).length;
  const suffix = hasNextPage && startedCount === deliveries.length ? " or more" : "";
  if (startedCount + publishedCount === 0) return null;
  return (
    <p className="muted">
      <a href={buildLink("deliveries")}>{formatCount(startedCount, "delivery", "deliveries")}</a>
      {suffix} started, {formatCount(publishedCount, "workflow")} published
    </p>
  );
}

async function listWorkflows(): Promise<WorkflowPackage[]> {
  return (await fetchPages(client.workflows.listWorkflows)).flatMap(({ packages }) => packages);
}
