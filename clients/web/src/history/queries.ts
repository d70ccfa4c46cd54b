import type { ActionState } from "@interlock/client";
import { client } from "../server/client";
import { usePagedQuery } from "../server/queries";

/** Criteria for ListActions. An unset field matches every action. */
export interface Filter {
  requester?: string;
  session?: string;
  path?: string;
  family?: string;
  states?: ActionState[];
  withRun?: boolean;
}

/** A paged, live query of the actions that match `filter`, newest first. */
export function useActions(filter: Filter) {
  return usePagedQuery(
    ["action", filter],
    (paging, options) => client.actions.listActions({ filter, ...paging }, options),
    (page) => page.actions,
  );
}
