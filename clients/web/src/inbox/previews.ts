/** Tracks which preview the reviewer sees. An approval always sends the digest of `displayed`. */

import { type Action, ActionState, type GetDetailResponse } from "@interlock/client";
import { useQueries, type UseQueryResult } from "@tanstack/react-query";
import { useEffect, useState } from "react";
import { useLive } from "../server/live";
import { buildDetailQuery } from "../server/queries";

const POLL_INTERVAL_MS = 15_000; // An external edit emits no event until the action is replanned.
const MIN_DISPLAY_MS = 400;

/** An action's latest state, and its displayed preview. `changed` means that their digests differ. */
export interface PreviewState {
  id: string;
  query: UseQueryResult<GetDetailResponse>;
  /** The latest version of the action. */
  action?: Action;
  /** The preview on screen. It stays until the reviewer asks for a newer one. */
  displayed?: GetDetailResponse;
  digest?: string;
  pending: boolean;
  changed: boolean;
  showLatest: () => void;
}

/** Polls the actions `ids`, and keeps each one's first preview displayed until `showLatest` is called. */
export function usePreviews(ids: readonly string[]): PreviewState[] {
  const results = useQueries({
    queries: ids.map((id) => ({ ...buildDetailQuery(id), refetchInterval: POLL_INTERVAL_MS })),
  });
  const [displayedById, setDisplayedById] = useState<ReadonlyMap<string, GetDetailResponse>>(new Map());
  const setDisplayed = (id: string, detail?: GetDetailResponse) =>
    detail && setDisplayedById((displayedById) => new Map(displayedById).set(id, detail));
  return ids.map((id, index) => {
    const query = results[index]!;
    if (!displayedById.has(id)) setDisplayed(id, query.data);
    const [action, displayed] = [query.data?.action, displayedById.get(id)];
    const digest = displayed?.action?.digest;
    const pending = action?.state === ActionState.PENDING;
    const changed = pending && digest !== undefined && digest !== action.digest;
    return {
      id,
      query,
      action,
      displayed,
      digest,
      pending,
      changed,
      showLatest: () => setDisplayed(id, query.data),
    };
  });
}

/**
 * Whether `previews` are current and have been displayed for `MIN_DISPLAY_MS`, so that a click meant for the
 * previous action can't approve them. False while offline.
 */
export function useApprovable(previews: readonly PreviewState[]): boolean {
  const online = useLive((live) => live.connection !== "reconnecting");
  const ready = previews.every(({ digest, pending, changed }) => digest && pending && !changed);
  const key = ready ? previews.map(({ id, digest }) => id + digest).join() : "";
  const [displayedKey, setDisplayedKey] = useState("");
  useEffect(() => {
    const timer = setTimeout(() => setDisplayedKey(key), MIN_DISPLAY_MS);
    return () => clearTimeout(timer);
  }, [key]);
  return online && key !== "" && key === displayedKey;
}
