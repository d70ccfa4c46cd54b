import { type Action, Effect, type Preview } from "@interlock/client";
import { Diffs } from "../diff/Diffs";
import type { Selector } from "../diff/selection";
import { splitLines } from "../text/characters";
import { EscapedText } from "../text/EscapedText";
import { formatCount } from "../text/format";
import { TextBlock } from "../text/TextBlock";
import { Notice } from "../ui/Notice";

interface Props {
  action: Action;
  preview: Preview | undefined;
  selector?: Selector;
}

/** Everything that an approval covers: the request text, read paths, notes and diffs. */
export function PreviewView({ action, preview, selector }: Props) {
  const notes = [
    ...(preview?.notes ?? []),
    ...action.paths.flatMap(({ via, path }) => (via ? [`${via} is a symlink to ${path}.`] : [])),
  ];
  const lineCount = splitLines(preview?.text ?? "").length;
  const readPaths = action.paths.filter(({ effect }) => effect === Effect.READ);
  return (
    <>
      {preview?.text && (
        <div className="box">
          <h3>
            Request {lineCount > 1 && <span className="muted">· {formatCount(lineCount, "line")}</span>}
          </h3>
          <TextBlock text={preview.text} />
        </div>
      )}
      {readPaths.length > 0 && (
        <div className="box">
          <h3>Reads</h3>
          {readPaths.map(({ path }) => (
            <p key={path} className="line mono">
              <EscapedText text={path} />
            </p>
          ))}
        </div>
      )}
      {notes.length > 0 && (
        <Notice tone="info">
          {notes.map((note, index) => (
            <p key={index}>
              <EscapedText text={note} />
            </p>
          ))}
        </Notice>
      )}
      {preview && <Diffs action={action} diffs={preview.diffs} selector={selector} />}
    </>
  );
}
