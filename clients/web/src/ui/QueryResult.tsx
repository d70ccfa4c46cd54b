import type { Icon } from "@primer/octicons-react";
import type { ReactNode } from "react";
import { Button } from "./Button";
import { ErrorNotice } from "./Notice";

interface Props<Data> {
  query: { data: Data | undefined; error: Error | null; refetch: () => unknown };
  children: (data: Data) => ReactNode;
}

/** Renders `children` with the data of `query`, or else a loading indicator or its error. */
export function QueryResult<Data>({ query, children }: Props<Data>) {
  if (query.data !== undefined) return children(query.data);
  if (!query.error) return <Loading />;
  return (
    <ErrorNotice error={query.error} action={<Button onClick={() => query.refetch()}>Try again</Button>} />
  );
}

/** A loading indicator. CSS delays it, so that fast queries don't flicker. */
export function Loading() {
  return (
    <p className="loading" role="status">
      Loading…
    </p>
  );
}

/** The placeholder for a list that has no items. */
export function EmptyState({
  icon: Icon,
  title,
  children,
}: {
  icon: Icon;
  title: string;
  children: ReactNode;
}) {
  return (
    <div className="empty">
      <Icon size={28} />
      <h2>{title}</h2>
      <p>{children}</p>
    </div>
  );
}
