/** Builders for common proposals. Spread the result to add `workspace`, `session` or `title`. */

import { create, type JsonObject, type MessageInitShape } from "@bufbuild/protobuf";
import { type OperationSchema, type Proposal, ProposalSchema } from "./gen/index.js";

type Operation = NonNullable<MessageInitShape<typeof OperationSchema>["kind"]>;

/** Proposes `operations` as one atomic file change. */
export function change(...operations: Operation[]): Proposal {
  const kinds = new Set(operations.map((operation) => operation.case));
  return create(ProposalSchema, {
    family: "file",
    kind: kinds.size === 1 ? operations[0]?.case : "change",
    input: { case: "files", value: { operations: operations.map((kind) => ({ kind })) } },
  });
}

/** Proposes writing `content` to `path`. `expectedSha256` is the hash of the content that it replaces. */
export function write(path: string, content: string | Uint8Array, expectedSha256?: string): Proposal {
  const bytes = typeof content === "string" ? new TextEncoder().encode(content) : content;
  return change({ case: "write", value: { path, content: bytes, expectedSha256 } });
}

/** Proposes replacing `oldText` with `newText` in `path`. */
export function edit(path: string, oldText: string, newText: string): Proposal {
  return change({ case: "edit", value: { path, oldText, newText } });
}

/** Proposes running the shell command `line`. */
export function run(line: string): Proposal {
  return create(ProposalSchema, {
    family: "terminal",
    kind: "run",
    input: { case: "command", value: { line } },
  });
}

/** Proposes reverting `actions`, all of one workspace, as one change. Paths are relative to its root. */
export function undo(
  actions: readonly { id: string; workspace: string }[],
  { paths, exceptPaths }: { paths?: string[]; exceptPaths?: string[] } = {},
): Proposal {
  // The server treats an empty `paths` as all paths.
  if (paths?.length === 0) throw new TypeError("The list of paths is empty. Name at least one.");
  return create(ProposalSchema, {
    workspace: actions[0]?.workspace,
    family: "file",
    kind: "undo",
    input: { case: "undo", value: { actionIds: actions.map(({ id }) => id), paths, exceptPaths } },
  });
}

/** Proposes an action of any `family` that takes JSON `input`. */
export function other(family: string, kind: string, input: JsonObject): Proposal {
  return create(ProposalSchema, { family, kind, input: { case: "json", value: input } });
}
