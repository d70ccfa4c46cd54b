import { escapeInvisible } from "../text/characters";
import { TruncatedList } from "../ui/TruncatedList";
import { Code } from "./Code";
import type { TextHunk } from "./lines";

const EAGER_HUNKS = 3;

interface Props {
  hunks: readonly TextHunk[];
  path: string;
  eager: boolean;
  isAccepted?: (hunkNumber: number) => boolean;
  onToggle?: (hunkNumber: number) => void;
}

/** The hunks of one file, numbered from 1. With `onToggle`, each has a checkbox. */
export function Hunks({ hunks, path, eager, isAccepted = () => true, onToggle }: Props) {
  return (
    <TruncatedList items={hunks} noun="hunk">
      {(hunk, index) => (
        <div key={index} className={isAccepted(index + 1) ? "hunk" : "hunk excluded"}>
          <div className="hunk-head">
            <code>{`@@ -${hunk.oldStart},${hunk.oldLines} +${hunk.newStart},${hunk.newLines} @@`}</code>
            {onToggle && (
              <label className="selection-toggle">
                <input
                  type="checkbox"
                  aria-label={`Hunk ${index + 1} of ${escapeInvisible(path)}`}
                  checked={isAccepted(index + 1)}
                  onChange={() => onToggle(index + 1)}
                />
                Hunk {index + 1}
              </label>
            )}
          </div>
          <Code hunk={hunk} path={path} eager={eager && index < EAGER_HUNKS} />
        </div>
      )}
    </TruncatedList>
  );
}
