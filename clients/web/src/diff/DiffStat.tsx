import type { FileDiff } from "@interlock/client";
import { useMemo } from "react";
import { countChangedLines } from "./lines";

/** The numbers of added and removed lines in `diffs`. */
export function DiffStat({ diffs }: { diffs: FileDiff | readonly FileDiff[] }) {
  const { added, removed } = useMemo(() => countChangedLines([diffs].flat()), [diffs]);
  return (
    <span className="diff-stat">
      {added > 0 && <span className="added">+{added.toLocaleString()}</span>}
      {removed > 0 && <span className="removed">−{removed.toLocaleString()}</span>}
    </span>
  );
}
