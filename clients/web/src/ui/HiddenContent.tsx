/** Counts the truncated or masked parts of a preview, to warn the reviewer before an approval. */

import { createContext, use, useCallback, useLayoutEffect, useState } from "react";
import { formatCount } from "../text/format";

type Counts = Readonly<Record<string, number>>;

/** Provides the function that adds `delta` to the count for `noun`. */
export const HiddenCountContext = createContext<((noun: string, delta: number) => void) | undefined>(
  undefined,
);

/** Returns the counts by noun, and the value for a `HiddenCountContext` around the previews. */
export function useHiddenCounts() {
  const [counts, setCounts] = useState<Counts>({});
  const addCount = useCallback(
    (noun: string, delta: number) =>
      setCounts((previous) => ({ ...previous, [noun]: (previous[noun] ?? 0) + delta })),
    [],
  );
  return [counts, addCount] as const;
}

/** Adds `count` hidden items to the enclosing context while the component is mounted. */
export function useHiddenCountReport(noun: string, count: number): void {
  const addCount = use(HiddenCountContext);
  useLayoutEffect(() => {
    if (!addCount || count <= 0) return;
    addCount(noun, count);
    return () => addCount(noun, -count);
  }, [addCount, noun, count]);
}

/** Lists the nonzero `counts`, or renders nothing. */
export function HiddenContentWarning({ counts }: { counts: Counts }) {
  const parts = Object.entries(counts).flatMap(([noun, count]) => (count ? [formatCount(count, noun)] : []));
  if (parts.length === 0) return null;
  return (
    <p className="hidden-content-warning" role="status">
      You have not opened {new Intl.ListFormat("en").format(parts)} above.
    </p>
  );
}
