/** Reads a run's output incrementally, and keeps a bounded tail. */

import { type Action, isFinal } from "@interlock/client";
import { client } from "../server/client";
import { decodeBytes, splitLines } from "../text/characters";
import { formatSize } from "../text/format";

const MAX_BYTES = 2 ** 20;
const MAX_LINES = 10_000;

/** The end of a run's output, and the `offset` at which to continue reading. */
export interface OutputTail {
  offset: bigint;
  /** Raw bytes, since a chunk can end inside a UTF-8 sequence. */
  buffer: Blob;
  text: string;
  /** Whether `text` lacks the start. */
  truncated: boolean;
  /** Whether the output is complete. */
  final: boolean;
}

const EMPTY_TAIL: OutputTail = { offset: 0n, buffer: new Blob(), text: "", truncated: false, final: false };

/** Appends the new output of `action` to `previous`, and truncates it to `MAX_BYTES` and `MAX_LINES`. */
export async function readOutputTail(
  action: Action,
  signal: AbortSignal,
  previous = EMPTY_TAIL,
): Promise<OutputTail> {
  const final = isFinal(action);
  const chunks: BlobPart[] = [previous.buffer];
  let { offset } = previous;
  for await (const { output } of client.actions.readOutput({ id: action.id, offset }, { signal })) {
    if (!output || output.progress) continue;
    if (output.offset > offset) chunks.push(`\n[${formatSize(output.offset - offset)} discarded]\n`);
    chunks.push(new Uint8Array(output.data));
    offset = output.offset + BigInt(output.data.length);
  }
  if (offset === previous.offset) return { ...previous, final };
  const bytes = await new Blob(chunks).slice(-MAX_BYTES).arrayBuffer();
  const lines = splitLines(decodeBytes(new Uint8Array(bytes)));
  const truncated = offset > MAX_BYTES || lines.length > MAX_LINES;
  return { offset, buffer: new Blob([bytes]), text: lines.slice(-MAX_LINES).join("\n"), truncated, final };
}
