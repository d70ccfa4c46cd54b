import { ArrowLeftIcon } from "@primer/octicons-react";
import { type ReactNode, useEffect } from "react";
import { buildLink, updateParameters, useRoute } from "../route";
import { ErrorBoundary } from "./ErrorBoundary";
import { useShortcuts } from "./shortcuts";

const WIDE_VIEWPORT = matchMedia("(width > 800px)");

interface Props {
  title: string;
  rows: readonly { id: string }[];
  /** The row to open if the URL names none and the viewport fits both panes. */
  defaultId: string | undefined;
  renderList: (currentIndex: number) => ReactNode;
  empty: ReactNode;
  children: (id: string) => ReactNode;
}

/**
 * A list beside the detail of the row that the `id` parameter names. A narrow viewport shows only one pane.
 */
export function SplitView({ title, rows, defaultId, renderList, empty, children }: Props) {
  const id = useRoute((route) => route.parameters.id);
  const currentIndex = rows.findIndex((row) => row.id === id);

  // Never replace an open row automatically: a click could land on a row that the reviewer has not read.
  useEffect(
    () => void (!id && defaultId && WIDE_VIEWPORT.matches && updateParameters({ id: defaultId })),
    [id, defaultId],
  );
  const makeRowStepper = (delta: number) => () =>
    updateParameters({ id: rows[currentIndex < 0 ? 0 : currentIndex + delta]?.id ?? id });
  useShortcuts({ j: makeRowStepper(1), k: makeRowStepper(-1) });

  return (
    <div className={id ? "panes reviewing" : rows.length ? "panes" : "panes idle"}>
      <h1 className="visually-hidden">{title}</h1>
      {renderList(currentIndex)}
      {id ? <ErrorBoundary key={id}>{children(id)}</ErrorBoundary> : empty}
    </div>
  );
}

/** A link to the list on `page`, shown only in a narrow viewport. */
export function BackLink({ page, children }: { page: string; children: string }) {
  return (
    <a className="back" href={buildLink(page)}>
      <ArrowLeftIcon /> {children}
    </a>
  );
}
