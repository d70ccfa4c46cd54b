import type { InterlockError } from "@interlock/client";
import { EscapedText } from "../text/EscapedText";
import { Button } from "../ui/Button";
import { Notice } from "../ui/Notice";
import { TruncatedList } from "../ui/TruncatedList";
import { listChangedPaths, type ScopeProps } from "./UndoScope";

/** Lists the paths of an UNDO_CONFLICT `error`, and offers to exclude or to restore them. */
export function Conflict({ error, actions, scope, onChange }: ScopeProps & { error: InterlockError }) {
  const paths = error.metadata.paths!.split("\n");
  const uncertain = actions.some((action) =>
    action.paths.some((touched) => touched.uncertain && paths.includes(touched.path)),
  );
  // An explicit path list must name every path to restore, so `action.paths` must not be truncated.
  const canForceRestore =
    uncertain && !scope.explicitPaths && actions.every((action) => action.paths.length === action.pathCount);
  return (
    <Notice tone="danger">
      <div className="stack">
        <p>
          <b>The undo has conflicts.</b> <EscapedText text={error.message} />
        </p>
        <div role="group" aria-label="Conflicts">
          <TruncatedList items={paths} noun="path">
            {(path) => (
              <p key={path} className="mono">
                <EscapedText text={path} />
              </p>
            )}
          </TruncatedList>
        </div>
        <div className="toolbar">
          {listChangedPaths(actions).some(
            (path) => !paths.includes(path) && !scope.excludedPaths.includes(path),
          ) && (
            <Button onClick={() => onChange({ ...scope, excludedPaths: [...scope.excludedPaths, ...paths] })}>
              Exclude these paths
            </Button>
          )}
          {canForceRestore && (
            <Button onClick={() => onChange({ ...scope, explicitPaths: listChangedPaths(actions) })}>
              Restore them anyway
            </Button>
          )}
        </div>
      </div>
    </Notice>
  );
}
