import { type Action, Flag } from "@interlock/client";
import { EyeClosedIcon } from "@primer/octicons-react";
import { type ReactNode, useState } from "react";
import { isOutside } from "../text/paths";
import { Button } from "../ui/Button";
import { useHiddenCountReport } from "../ui/HiddenContent";

/**
 * Whether to mask any of `paths`. `action.paths` may be truncated, so for a SENSITIVE action an unlisted path
 * counts as sensitive. So does every path outside the workspace.
 */
export function isSensitive(action: Action, ...paths: string[]): boolean {
  if (paths.some(isOutside)) return true;
  if (!action.flags.includes(Flag.SENSITIVE)) return false;
  const flagged = action.paths.filter(({ flags }) => flags.includes(Flag.SENSITIVE));
  const isUnflagged = (path: string) =>
    action.paths.some((touched) => touched.path === path && !flagged.includes(touched));
  // If no listed path is flagged, the secret is in a truncated path, or else in the command's input.
  const truncated = action.family === "file" && action.pathCount > action.paths.length;
  return (flagged.length === 0 && !truncated) || !paths.filter(Boolean).every(isUnflagged);
}

/** If `sensitive`, keeps `children` out of the DOM until the reviewer reveals them. */
export function Masked({ sensitive, children }: { sensitive: boolean; children: ReactNode }) {
  const [revealed, setRevealed] = useState(false);
  const masked = sensitive && !revealed;
  useHiddenCountReport("masked diff", masked ? 1 : 0);
  if (!masked) return children;
  return (
    <div className="masked">
      <EyeClosedIcon /> This may contain secrets.
      <Button shortcut="v" onClick={() => setRevealed(true)}>
        Reveal
      </Button>
    </div>
  );
}
