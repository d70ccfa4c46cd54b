/** Data that is fetched rather than watched. A query key starts with the event type that invalidates it. */

import type { Event } from "@interlock/client";
import {
  keepPreviousData,
  MutationCache,
  notifyManager,
  QueryCache,
  QueryClient,
  useInfiniteQuery,
  useMutation,
  useQuery,
} from "@tanstack/react-query";
import { useSyncExternalStore } from "react";
import { showToast } from "../ui/Toasts";
import { client, signOutIfUnauthenticated } from "./client";
import { useLogin } from "./login";

const THROTTLE_MS = 500;
const POLL_INTERVAL_MS = 3000; // No event reports that a machine is available again.

/** The query cache. It is cleared when the token changes. */
export const queryClient = new QueryClient({
  queryCache: new QueryCache({ onError: signOutIfUnauthenticated }),
  mutationCache: new MutationCache({ onError: signOutIfUnauthenticated }),
  defaultOptions: {
    // The API client does its own retries, and a local server works while the browser is offline.
    queries: {
      retry: false,
      networkMode: "always",
      structuralSharing: false,
      gcTime: 0,
      refetchInterval: ({ state }) => getUnreachableMachines(state.data).length > 0 && POLL_INTERVAL_MS,
    },
    mutations: { networkMode: "always" },
  },
});
useLogin.subscribe((login, previous) => login.token !== previous.token && queryClient.clear());

const activeRefreshes = new Map<string, { dirty: boolean }>();

/** Refetches the queries that `events` invalidate. */
export function refreshForEvents(events: readonly Event[]): void {
  for (const { type, actionId } of events) {
    void refreshQueries(type.case === "freeze" || type.case === "policy" ? ["status"] : [type.case]);
    if (actionId) void refreshQueries(["detail", actionId]);
  }
}

/**
 * Refetches the queries under `queryKey`. Calls are coalesced and throttled, so that frequent events neither
 * flood the server nor keep cancelling a fetch.
 */
export async function refreshQueries(queryKey: unknown[]): Promise<void> {
  const name = queryKey.join();
  const running = activeRefreshes.get(name);
  if (running) return void (running.dirty = true);
  if (!queryClient.getQueryCache().find({ queryKey, exact: false })) return;
  const state = { dirty: true };
  activeRefreshes.set(name, state);
  while (state.dirty) {
    state.dirty = queryClient.isFetching({ queryKey }) > 0; // That fetch may predate the event.
    await queryClient.invalidateQueries({ queryKey }, { cancelRefetch: false });
    await new Promise((resolve) => setTimeout(resolve, THROTTLE_MS));
  }
  activeRefreshes.delete(name);
}

/** A mutation that reports its error in a toast. */
export function useCommand<Input = void>(mutationFn: (input: Input) => Promise<unknown>) {
  return useMutation({ mutationFn, onError: (error) => showToast(error.message) });
}

/** An infinite query whose data is the items of all loaded pages. */
export function usePagedQuery<Page extends { nextPageToken: string }, Item>(
  queryKey: unknown[],
  fetchPage: (
    paging: { pageSize: number; pageToken: string },
    options: { signal: AbortSignal },
  ) => Promise<Page>,
  getItems: (page: Page) => Item[],
) {
  return useInfiniteQuery({
    queryKey,
    queryFn: ({ pageParam, signal }) => fetchPage({ pageSize: 200, pageToken: pageParam }, { signal }),
    initialPageParam: "",
    getNextPageParam: (page) => page.nextPageToken || undefined,
    select: ({ pages }) => pages.flatMap(getItems),
    placeholderData: keepPreviousData,
  });
}

/** The comma-separated names of the machines that any cached response lists as unreachable. */
export function useUnreachableMachines(): string {
  return useSyncExternalStore(subscribeToCache, () => {
    const cachedQueries = queryClient.getQueryCache().getAll();
    return [...new Set(cachedQueries.flatMap(({ state }) => getUnreachableMachines(state.data)))]
      .sort()
      .join(", ");
  });
}

function subscribeToCache(listener: () => void): () => void {
  return queryClient.getQueryCache().subscribe(notifyManager.batchCalls(listener));
}

/** Collects the `unreachable` field of `data`, which is a response or a list of pages. */
function getUnreachableMachines(data: unknown): string[] {
  if (Array.isArray(data)) return data.flatMap(getUnreachableMachines);
  const { pages, unreachable = [] } = (data ?? {}) as { pages?: unknown; unreachable?: string[] };
  return pages ? getUnreachableMachines(pages) : unreachable;
}

/** Queries the server's version, policy and freeze state. */
export function useStatus() {
  return useQuery({ queryKey: ["status"], queryFn: () => client.actions.getStatus({}) });
}

/** Returns the query options for action `id` and its preview. */
export function buildDetailQuery(id: string) {
  return { queryKey: ["detail", id], queryFn: () => client.actions.getDetail({ id }) };
}
