/** Describes the parts of a file change that its hunks don't show. */

import { type FileDiff, Omission, PathKind } from "@interlock/client";
import { decodeBytes } from "../text/characters";
import { formatEnumName, formatSize } from "../text/format";

const OMISSION_REASONS: Partial<Record<Omission, string>> = {
  [Omission.BINARY]: "it is binary",
  [Omission.TOO_LARGE]: "it is too large",
};

/** Names the operation of a diff, such as "create" or "delete directory". */
export function formatEffect({ before, after, source, copied }: FileDiff): string {
  const basicVerb = !after?.kind ? "delete" : before?.kind ? "modify" : "create";
  const verb = source ? (copied ? "copy" : "move") : basicVerb;
  const kind = after?.kind || before?.kind || PathKind.FILE;
  return kind === PathKind.FILE ? verb : `${verb} ${formatEnumName(PathKind[kind])}`;
}

/** Yields notes on uncertain attribution, type, symlink target and mode changes, and omitted content. */
export function* describeMetadata({
  before,
  after,
  source,
  omission,
  uncertain,
}: FileDiff): Generator<string> {
  const formatMode = (mode: number) => mode.toString(8).padStart(3, "0");
  if (uncertain) yield "Someone else may have made this change.";
  if (source && before?.kind) yield `Replaces the existing ${formatEnumName(PathKind[before.kind])}.`;
  else if (before?.kind && after?.kind && before.kind !== after.kind)
    yield `Was a ${formatEnumName(PathKind[before.kind])}.`;

  if (before?.kind === PathKind.SYMLINK) yield `Pointed to ${decodeBytes(before.target)}`;
  if (after?.kind === PathKind.SYMLINK) yield `Points to ${decodeBytes(after.target)}`;
  else if (before && before.kind === after?.kind) {
    if (before.mode !== after.mode) yield `Mode ${formatMode(before.mode)} → ${formatMode(after.mode)}`;
  } else if (after?.kind === PathKind.FILE && after.mode & 0o7111) yield `Mode ${formatMode(after.mode)}`;

  if (omission) {
    const sizes = [before, after].flatMap((state) =>
      state?.kind === PathKind.FILE ? [formatSize(state.size)] : [],
    );
    yield `Content not shown: ${OMISSION_REASONS[omission] ?? "it was omitted"} (${sizes.join(" → ")}).`;
  } else if (after?.kind === PathKind.FILE && !after.size) yield "The file is empty.";
}
