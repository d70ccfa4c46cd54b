/** The files, hunks and amendments that a reviewer selects for a partial approval. */

import type { FileDiff } from "@interlock/client";

/** A file's text as proposed, and as the reviewer edited it. */
export interface Amendment {
  proposed: string;
  amended: string;
}

/** The reviewer's exclusions from, or amendment to, one file diff. */
export interface FileSelection {
  excluded?: boolean;
  /** Numbered from 1. */
  excludedHunks?: ReadonlySet<number>;
  amendment?: Amendment;
}

/** File selections by path. Empty if the entire preview is accepted. */
export type PreviewSelection = ReadonlyMap<string, FileSelection>;

/** The current selection, and the callbacks that change it. */
export interface Selector {
  selection: PreviewSelection;
  setFileSelection: (diff: FileDiff, fileSelection: FileSelection | undefined) => void;
  amend: (diff: FileDiff) => void;
}

/** Returns a copy of `selection` with the entry for `path` replaced, or removed if undefined. */
export function withFileSelection(
  selection: PreviewSelection,
  { path }: FileDiff,
  fileSelection: FileSelection | undefined,
): PreviewSelection {
  const next = new Map(selection);
  if (fileSelection) next.set(path, fileSelection);
  else next.delete(path);
  return next;
}

/** Whether neither the file nor its hunk `hunkNumber` is excluded. */
export function isHunkAccepted(fileSelection: FileSelection | undefined, hunkNumber: number): boolean {
  return !fileSelection?.excluded && !fileSelection?.excludedHunks?.has(hunkNumber);
}

/** Returns `fileSelection` with `hunkNumber` toggled, or undefined if all hunks are then accepted. */
export function toggleHunk(
  diff: FileDiff,
  fileSelection: FileSelection | undefined,
  hunkNumber: number,
): FileSelection | undefined {
  const excludedNumbers = listHunkNumbers(diff).filter(
    (candidate) => isHunkAccepted(fileSelection, candidate) === (candidate === hunkNumber),
  );
  if (excludedNumbers.length === diff.hunks.length) return { excluded: true };
  return excludedNumbers.length ? { excludedHunks: new Set(excludedNumbers) } : undefined;
}

/**
 * Returns the ancestors of excluded paths. The server treats a chosen directory as all of its contents, so
 * these must be excluded too.
 */
export function getExcludedDirectories(selection: PreviewSelection): Set<string> {
  const directories = new Set<string>();
  for (const [path, { excluded }] of selection) {
    if (excluded) for (const { index } of path.matchAll(/\//g)) directories.add(path.slice(0, index));
  }
  return directories;
}

/** Converts `selection` to the `choices` of an Approve request. */
export function buildChoices(diffs: readonly FileDiff[], selection: PreviewSelection) {
  const directories = getExcludedDirectories(selection);
  return diffs.flatMap((diff) => {
    const { excluded, excludedHunks, amendment } = selection.get(diff.path) ?? {};
    if (excluded || directories.has(diff.path)) return [];
    const hunks = excludedHunks
      ? listHunkNumbers(diff).filter((hunkNumber) => !excludedHunks.has(hunkNumber))
      : [];
    return [{ path: diff.path, hunks, content: amendment && new TextEncoder().encode(amendment.amended) }];
  });
}

function listHunkNumbers(diff: FileDiff): number[] {
  return diff.hunks.map((_, index) => index + 1);
}
