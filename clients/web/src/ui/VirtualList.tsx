import { useVirtualizer } from "@tanstack/react-virtual";
import { type ReactNode, useEffect, useRef } from "react";

interface Props<Row> {
  label: string;
  rows: readonly Row[];
  /** The index of a row to keep in view. */
  currentIndex?: number;
  footer?: ReactNode;
  children: (row: Row) => ReactNode;
}

/** A scrolling list that renders only the visible `rows`. */
export function VirtualList<Row extends { id: string }>({
  label,
  rows,
  currentIndex = -1,
  footer,
  children,
}: Props<Row>) {
  const scroller = useRef<HTMLDivElement>(null);
  const virtualizer = useVirtualizer({
    count: rows.length,
    getScrollElement: () => scroller.current,
    getItemKey: (index) => rows[index]!.id,
    estimateSize: () => 64,
    overscan: 8,
    useFlushSync: false,
  });
  const currentId = rows[currentIndex]?.id;
  // Don't depend on `currentIndex`: removing an earlier row would reset the scroll position.
  useEffect(() => void (currentId && virtualizer.scrollToIndex(currentIndex)), [currentId]);
  return (
    <div ref={scroller} className="scroller">
      <ul className="virtual-list" aria-label={label} style={{ height: virtualizer.getTotalSize() }}>
        {virtualizer.getVirtualItems().map(({ key, index, start }) => (
          <li
            key={key}
            ref={virtualizer.measureElement}
            data-index={index}
            aria-posinset={index + 1}
            aria-setsize={rows.length}
            style={{ top: start }}
          >
            {children(rows[index]!)}
          </li>
        ))}
      </ul>
      {footer}
    </div>
  );
}
