import { useQuery } from "@tanstack/react-query";
import { useEffect, useRef } from "react";
import type { Amendment, FileSelection } from "../diff/selection";
import { client } from "../server/client";
import { EscapedText } from "../text/EscapedText";
import { Button } from "../ui/Button";
import { Dialog } from "../ui/Dialog";
import { Notice } from "../ui/Notice";
import { QueryResult } from "../ui/QueryResult";
import { toEditableFile } from "./editableFile";
import type { PreviewState } from "./previews";

interface Props {
  preview: PreviewState;
  path: string;
  fileSelection: FileSelection | undefined;
  onSave: (amendment: Amendment | undefined) => void;
  onClose: () => void;
}

/** An editor for the content that the action would write to `path`. */
export function AmendDialog({
  preview: { id, digest, changed, pending },
  path,
  fileSelection,
  onSave,
  onClose,
}: Props) {
  const editor = useRef<HTMLTextAreaElement>(null);
  const file = useQuery({
    queryKey: ["proposed", id, digest, path],
    queryFn: async () => toEditableFile((await client.actions.getProposedFile({ id, digest, path })).content),
    staleTime: Infinity,
  });
  useEffect(() => editor.current?.focus(), [file.isSuccess]);
  const stale = changed || !pending;

  function saveAmendment() {
    const { original, fromEditor } = file.data!;
    const amended = fromEditor(editor.current!.value);
    if (amended !== original) onSave({ proposed: original, amended });
    else if (fileSelection?.amendment) onSave(undefined);
    onClose();
  }

  function confirmClose() {
    const { value, defaultValue } = editor.current ?? {};
    if (value === defaultValue || window.confirm("Discard your edits?")) onClose();
  }
  const confirmButton = (
    <Button className="primary confirm" disabled={!file.data || stale} onClick={saveAmendment}>
      Preview amendment <kbd aria-hidden>Ctrl+Enter</kbd>
    </Button>
  );
  return (
    <Dialog
      variant="wide"
      title={<EscapedText text={`Amend ${path}`} />}
      footer={confirmButton}
      onClose={confirmClose}
    >
      {stale && <Notice tone="warning">The action has changed. Copy any edits that you want to keep.</Notice>}
      {(fileSelection?.excluded || fileSelection?.excludedHunks) && (
        <Notice tone="warning">
          This is the complete proposed file, including the changes that you excluded.
        </Notice>
      )}
      <QueryResult query={file}>
        {({ original, toEditor }) => (
          <textarea
            ref={editor}
            className="editor"
            aria-label="Content"
            wrap="off"
            spellCheck={false}
            defaultValue={toEditor(fileSelection?.amendment?.amended ?? original)}
          />
        )}
      </QueryResult>
    </Dialog>
  );
}
