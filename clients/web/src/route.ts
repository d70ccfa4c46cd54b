/** Routing. The page and its parameters are in the URL fragment, as in `#/history?agent=coder`. */

import { create } from "zustand";

export type RouteParameters = Readonly<Record<string, string | undefined>>;

function parseRoute(): { page: string; parameters: RouteParameters } {
  const [, page = "", query] = /^#\/(\w*)\??(.*)$/.exec(location.hash) ?? [];
  return { page: page || "inbox", parameters: Object.fromEntries(new URLSearchParams(query)) };
}

/** The current page and its parameters. */
export const useRoute = create(parseRoute);
addEventListener("hashchange", () => useRoute.setState(parseRoute()));

/** Returns the URL fragment for `page`. Empty `parameters` are omitted. */
export function buildLink(page: string, parameters: RouteParameters = {}): string {
  const entries = Object.entries(parameters).filter((entry): entry is [string, string] => Boolean(entry[1]));
  return `#/${page}${entries.length ? `?${new URLSearchParams(entries)}` : ""}`;
}

/** Opens `link` and adds a browser history entry. */
export function navigate(link: string): void {
  history.pushState(null, "", link);
  useRoute.setState(parseRoute());
}

/** Merges `changes` into the current parameters, without adding a browser history entry. */
export function updateParameters(changes: RouteParameters): void {
  const { page, parameters } = useRoute.getState();
  history.replaceState(null, "", buildLink(page, { ...parameters, ...changes }));
  useRoute.setState(parseRoute());
}
