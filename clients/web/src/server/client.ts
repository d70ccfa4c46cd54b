import { Client, InterlockError, type ReasonName } from "@interlock/client";
import { signOut, useLogin } from "./login";

/** The shared API client. It reads the current login token for each call. */
export const client = new Client({ token: () => useLogin.getState().token });

/** Whether `error` is an InterlockError with one of `reasons`. */
export function hasReason(error: unknown, ...reasons: ReasonName[]): error is InterlockError {
  return error instanceof InterlockError && reasons.includes(error.reason);
}

/** Discards the stored token if `error` is UNAUTHENTICATED. */
export function signOutIfUnauthenticated(error: unknown): void {
  if (hasReason(error, "UNAUTHENTICATED") && useLogin.getState().token) {
    signOut("Your login has expired or was revoked.");
  }
}

/** Calls `fetchPage` until the last page, or until it has `maxPages` pages. */
export async function fetchPages<Page extends { nextPageToken: string }>(
  fetchPage: (paging: { pageSize: number; pageToken: string }) => Promise<Page>,
  maxPages = Infinity,
): Promise<Page[]> {
  const pages = [await fetchPage({ pageSize: 1000, pageToken: "" })];
  for (let pageToken; pages.length < maxPages && (pageToken = pages.at(-1)!.nextPageToken);) {
    pages.push(await fetchPage({ pageSize: 1000, pageToken }));
  }
  return pages;
}
