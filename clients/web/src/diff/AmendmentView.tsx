import { structuredPatch } from "diff";
import { useMemo } from "react";
import { Button } from "../ui/Button";
import { Hunks } from "./Hunks";
import type { Amendment } from "./selection";

const MAX_EDIT_LENGTH = 2000; // Diff time is quadratic in the edit length.

/** The reviewer's edits, as a diff from `proposed` to `amended`. */
export function AmendmentView({
  path,
  proposed,
  amended,
  onDiscard,
}: Amendment & { path: string; onDiscard: () => void }) {
  const patch = useMemo(
    () => structuredPatch("", "", proposed, amended, "", "", { context: 3, maxEditLength: MAX_EDIT_LENGTH }),
    [proposed, amended],
  );
  return (
    <div className="amendment">
      <p className="note">
        <b>{patch ? "Your amendment" : "Your amendment, which rewrites most of the file"}</b>
        <Button onClick={onDiscard}>Discard amendment</Button>
      </p>
      {patch && <Hunks hunks={patch.hunks} path={path} eager />}
    </div>
  );
}
