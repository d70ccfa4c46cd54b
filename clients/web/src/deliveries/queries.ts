import { useQuery } from "@tanstack/react-query";
import { client, fetchPages } from "../server/client";
import { queryClient, usePagedQuery } from "../server/queries";
import { isBlocked } from "./State";

/** A paged, live query of all deliveries, newest first. */
export function useDeliveries() {
  return usePagedQuery(["delivery", "all"], client.deliveries.listDeliveries, (page) => page.deliveries);
}

/** All deliveries that need a reviewer, including those beyond the loaded pages. */
export function useBlockedDeliveries() {
  const open = useQuery({
    queryKey: ["delivery", "open"],
    queryFn: () => fetchPages((paging) => client.deliveries.listDeliveries({ open: true, ...paging })),
  });
  return open.data?.flatMap((page) => page.deliveries).filter(isBlocked) ?? [];
}

/** Refetches the delivery queries. A mutation awaits this to stay pending until its result is displayed. */
export function refetchDeliveries(): Promise<void> {
  return queryClient.invalidateQueries({ queryKey: ["delivery"] });
}
