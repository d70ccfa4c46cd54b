import { type Action, type FileDiff, Omission, PathKind } from "@interlock/client";
import { isSensitive } from "../action/Masked";
import { usePreferences } from "../preferences";
import { formatCount } from "../text/format";
import { SegmentedControl } from "../ui/SegmentedControl";
import { useShortcuts } from "../ui/shortcuts";
import { TruncatedList } from "../ui/TruncatedList";
import { DiffStat } from "./DiffStat";
import { FileView } from "./FileView";
import { getExcludedDirectories, type Selector } from "./selection";

const EAGER_FILES = 3;

interface Props {
  action: Action;
  diffs: readonly FileDiff[];
  selector?: Selector;
}

/** Whether `diff` results in a regular file whose content is in the preview. */
export function isAmendable(diff: FileDiff): boolean {
  return diff.after?.kind === PathKind.FILE && diff.omission === Omission.UNSPECIFIED;
}

/** The file diffs of `action`. With `selector`, the reviewer can exclude or amend files and hunks. */
export function Diffs({ action, diffs, selector }: Props) {
  if (diffs.length === 0) return null;
  const excludedDirectories = selector && getExcludedDirectories(selector.selection);
  const divisible = diffs.length > 1 || diffs[0]!.hunks.length > 1;
  return (
    <>
      <div className="toolbar">
        <b>{formatCount(diffs.length, "path")}</b>
        <DiffStat diffs={diffs} />
        {diffs.some(({ hunks }) => hunks.length) && <LayoutToggle />}
      </div>
      <TruncatedList items={diffs} noun="path">
        {(diff, index) => (
          <FileView
            key={diff.path}
            diff={diff}
            sensitive={isSensitive(action, diff.path, diff.source)}
            eager={index < EAGER_FILES}
            fileSelection={
              excludedDirectories?.has(diff.path) ? { excluded: true } : selector?.selection.get(diff.path)
            }
            onSelectionChange={
              selector && ((fileSelection) => selector.setFileSelection(diff, fileSelection))
            }
            selectable={divisible}
            onAmend={selector && isAmendable(diff) ? () => selector.amend(diff) : undefined}
          />
        )}
      </TruncatedList>
    </>
  );
}

function LayoutToggle() {
  const split = usePreferences((preferences) => preferences.split);
  const setSplit = (split: boolean) => usePreferences.setState({ split });
  useShortcuts({ s: () => setSplit(!split) });
  return (
    <SegmentedControl
      label="Diff layout"
      names={["Unified", "Split"]}
      selected={split ? "Split" : "Unified"}
      onSelect={(name) => setSplit(name === "Split")}
    />
  );
}
