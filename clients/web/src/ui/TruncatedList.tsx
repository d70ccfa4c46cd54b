import { type ReactNode, useState } from "react";
import { formatCount } from "../text/format";
import { Button } from "./Button";
import { useHiddenCountReport } from "./HiddenContent";

const INITIAL_COUNT = 100;

interface Props<Item> {
  items: readonly Item[];
  noun: string;
  children: (item: Item, index: number) => ReactNode;
}

/** Renders the first `INITIAL_COUNT` of `items`, and a button that doubles the count. */
export function TruncatedList<Item>({ items, noun, children }: Props<Item>) {
  const [visibleCount, setVisibleCount] = useState(INITIAL_COUNT);
  useHiddenCountReport(noun, items.length - visibleCount);
  return (
    <>
      {items.slice(0, visibleCount).map(children)}
      {items.length > visibleCount && (
        <Button className="more" onClick={() => setVisibleCount(visibleCount * 2)}>
          Show more ({formatCount(items.length - visibleCount, noun)} not shown)
        </Button>
      )}
    </>
  );
}
