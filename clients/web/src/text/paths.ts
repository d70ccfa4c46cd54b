/** Formats the paths of a change set, where `//etc/hosts` is absolute and `./.git` is raw bytes in `.git`. */

/** Whether the recorded `path` is outside the workspace. */
export function isOutside(path: string): boolean {
  return path.startsWith("//");
}

/** Returns the recorded `path` as a person writes it. */
export function formatPath(path: string): string {
  return isOutside(path) ? path.slice(1) : path.replace(/^\.\//, "");
}
