import type { UseInfiniteQueryResult } from "@tanstack/react-query";
import { Button } from "../ui/Button";
import { ErrorNotice } from "../ui/Notice";

/** Fetches the next page of `query`, if there is one, and shows its error. */
export function LoadOlderButton({ query }: { query: UseInfiniteQueryResult }) {
  return (
    <>
      <ErrorNotice error={query.error} />
      {query.hasNextPage && (
        <Button className="more" disabled={query.isFetchingNextPage} onClick={() => query.fetchNextPage()}>
          Load older
        </Button>
      )}
    </>
  );
}
