import { type Action, Effect } from "@interlock/client";
import { EscapedText } from "../text/EscapedText";
import { TruncatedList } from "../ui/TruncatedList";

/** The paths that an undo applies to. */
export interface PathScope {
  /** Paths that are not restored. */
  excludedPaths: string[];
  /** If set, the only paths to restore. An uncertain path is restored only if it is named. */
  explicitPaths?: string[];
}

/** The props of a component that edits the `scope` of an undo of `actions`. */
export interface ScopeProps {
  actions: readonly Action[];
  scope: PathScope;
  onChange: (scope: PathScope) => void;
}

/** Returns the sorted, distinct paths that `actions` list as changed. */
export function listChangedPaths(actions: readonly Action[]): string[] {
  const touched = actions.flatMap(({ paths }) => paths).filter(({ effect }) => effect !== Effect.READ);
  return [...new Set(touched.map(({ path }) => path))].sort();
}

/** Checkboxes for the paths to restore. Capture records what changed during a command, not who changed it. */
export function UndoScope({ actions, scope, onChange }: ScopeProps) {
  const { excludedPaths } = scope;
  const paths = [...new Set([...listChangedPaths(actions), ...excludedPaths])];
  if (paths.length < 2 && excludedPaths.length === 0) return null;
  const togglePath = (path: string) =>
    onChange({
      ...scope,
      excludedPaths: excludedPaths.includes(path)
        ? excludedPaths.filter((excludedPath) => excludedPath !== path)
        : [...excludedPaths, path],
    });
  return (
    <div className="box" role="group" aria-label="Paths to restore">
      <h3>Paths to restore</h3>
      <div className="choices paths">
        <TruncatedList items={paths} noun="path">
          {(path) => (
            <label key={path} className="mono">
              <input
                type="checkbox"
                checked={!excludedPaths.includes(path)}
                onChange={() => togglePath(path)}
              />
              <EscapedText text={path} />
            </label>
          )}
        </TruncatedList>
      </div>
    </div>
  );
}
