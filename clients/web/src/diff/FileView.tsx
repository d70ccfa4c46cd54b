import type { FileDiff } from "@interlock/client";
import { ChevronDownIcon, ChevronRightIcon, PencilIcon } from "@primer/octicons-react";
import { useMemo, useState } from "react";
import { Masked } from "../action/Masked";
import { escapeInvisible } from "../text/characters";
import { EscapedText } from "../text/EscapedText";
import { formatPath, isOutside } from "../text/paths";
import { IconButton } from "../ui/Button";
import { AmendmentView } from "./AmendmentView";
import { DiffStat } from "./DiffStat";
import { Hunks } from "./Hunks";
import { decodeHunk } from "./lines";
import { describeMetadata, formatEffect } from "./metadata";
import { type FileSelection, isHunkAccepted, toggleHunk } from "./selection";

interface Props {
  diff: FileDiff;
  sensitive: boolean;
  eager: boolean;
  selectable: boolean;
  fileSelection?: FileSelection;
  onSelectionChange?: (fileSelection: FileSelection | undefined) => void;
  onAmend?: () => void;
}

/** One collapsible file diff, with its metadata changes and selection controls. */
export function FileView({
  diff,
  sensitive,
  eager,
  selectable,
  fileSelection,
  onSelectionChange,
  onAmend,
}: Props) {
  const [expanded, setExpanded] = useState(true);
  const hunks = useMemo(() => diff.hunks.map(decodeHunk), [diff]);
  const name = escapeInvisible(formatPath(diff.path));
  const { excluded, excludedHunks, amendment } = fileSelection ?? {};
  const canSelectHunks = onSelectionChange && onAmend && hunks.length > 1 && !amendment;
  return (
    <div className={excluded ? "box file excluded" : "box file"} role="group" aria-label={name}>
      <div className="file-head">
        <IconButton
          icon={expanded ? ChevronDownIcon : ChevronRightIcon}
          label={`${expanded ? "Collapse" : "Expand"} ${name}`}
          onClick={() => setExpanded(!expanded)}
        />
        <h3 className="mono">
          {diff.source && <EscapedText text={`${formatPath(diff.source)} → `} />}
          <EscapedText text={formatPath(diff.path)} />
        </h3>
        <span className="label">{formatEffect(diff)}</span>
        {isOutside(diff.path) && <span className="label warning">outside the workspace</span>}
        <DiffStat diffs={diff} />
        {onSelectionChange && selectable && (
          <label className="selection-toggle">
            <input
              type="checkbox"
              aria-label={`Include ${name}`}
              checked={!excluded}
              ref={(checkbox) => void (checkbox && (checkbox.indeterminate = Boolean(excludedHunks)))}
              onChange={() => onSelectionChange(excluded ? undefined : { excluded: true })}
            />
            Include
          </label>
        )}
        {onAmend && <IconButton icon={PencilIcon} label={`Amend ${name}`} onClick={onAmend} />}
      </div>
      {[...describeMetadata(diff)].map((note) => (
        <p key={note} className="note">
          <EscapedText text={note} />
        </p>
      ))}
      <Masked sensitive={sensitive && (hunks.length > 0 || Boolean(amendment))}>
        {expanded && (
          <Hunks
            hunks={hunks}
            path={diff.path}
            eager={eager}
            isAccepted={(hunkNumber) => isHunkAccepted(fileSelection, hunkNumber)}
            onToggle={
              canSelectHunks
                ? (hunkNumber) => onSelectionChange(toggleHunk(diff, fileSelection, hunkNumber))
                : undefined
            }
          />
        )}
        {expanded && amendment && (
          <AmendmentView path={diff.path} {...amendment} onDiscard={() => onSelectionChange?.(undefined)} />
        )}
      </Masked>
    </div>
  );
}
