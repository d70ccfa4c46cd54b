/** Converts hunks to the data structures of react-diff-view. */

import type { FileDiff, Hunk } from "@interlock/client";
import type { ChangeData, HunkData } from "react-diff-view";
import { decodeBytes, splitLines } from "../text/characters";
import { groupLines } from "../ui/LazyLines";

/** A hunk whose text is decoded and split into lines. */
export type TextHunk = Pick<Hunk, "oldStart" | "oldLines" | "newStart" | "newLines"> & { lines: string[] };

/** Consecutive lines of a hunk, renumbered from 1 because the viewer's cost grows with the highest number. */
export interface HunkChunk {
  hunk: HunkData;
  /** Added to the chunk's line numbers to get the file's line numbers. */
  offset: { old: number; new: number };
  /** The lines that have no line ending. */
  missingNewline: ChangeData[];
}

/** Decodes the text of `hunk` into lines, preserving invalid bytes. */
export function decodeHunk(hunk: Hunk): TextHunk {
  return { ...hunk, lines: splitLines(decodeBytes(hunk.text)) };
}

/** Splits a hunk into chunks that can be rendered independently. */
export function splitHunk({ oldStart, newStart, lines }: TextHunk): HunkChunk[] {
  const contentLines = lines.flatMap((line, index) =>
    line[0] === "\\" ? [] : [{ line, missingNewline: lines[index + 1]?.[0] === "\\" }],
  );
  let offset = { old: oldStart - 1, new: newStart - 1 };
  return groupLines(contentLines).map((group) => {
    const hunk: HunkData = { content: "", oldStart: 1, oldLines: 0, newStart: 1, newLines: 0, changes: [] };
    const chunk: HunkChunk = { hunk, offset, missingNewline: [] };
    for (const { line, missingNewline } of group) {
      const change = parseChange(line, hunk);
      hunk.changes.push(change);
      if (missingNewline) chunk.missingNewline.push(change);
    }
    offset = { old: offset.old + hunk.oldLines, new: offset.new + hunk.newLines };
    return chunk;
  });
}

function parseChange(line: string, hunk: HunkData): ChangeData {
  const content = line.slice(1);
  if (line[0] === "+") return { type: "insert", isInsert: true, content, lineNumber: ++hunk.newLines };
  if (line[0] === "-") return { type: "delete", isDelete: true, content, lineNumber: ++hunk.oldLines };
  const [oldLineNumber, newLineNumber] = [++hunk.oldLines, ++hunk.newLines];
  return { type: "normal", isNormal: true, content, oldLineNumber, newLineNumber };
}

/** Counts the added and removed lines in `diffs` without decoding them. */
export function countChangedLines(diffs: readonly FileDiff[]): { added: number; removed: number } {
  const [newline, plus, minus] = new TextEncoder().encode("\n+-");
  let [added, removed] = [0, 0];
  for (const { text } of diffs.flatMap((diff) => diff.hunks)) {
    let start = 0;
    do {
      if (text[start] === plus) added++;
      if (text[start] === minus) removed++;
    } while ((start = text.indexOf(newline!, start) + 1));
  }
  return { added, removed };
}
