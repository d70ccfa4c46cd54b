import { memo, useMemo } from "react";
import { Diff, getChangeKey, type RenderGutter, type RenderToken, type TokenNode } from "react-diff-view";
import { usePreferences } from "../preferences";
import { EscapedCode } from "../text/EscapedText";
import { LazyLines } from "../ui/LazyLines";
import { highlightHunk } from "./highlight";
import { type HunkChunk, splitHunk, type TextHunk } from "./lines";

interface Props {
  hunk: TextHunk;
  path: string;
  /** Whether to render the first chunk immediately, rather than when it scrolls into view. */
  eager: boolean;
}

/** The highlighted lines of `hunk`, rendered lazily in chunks. */
export const Code = memo(({ hunk, path, eager }: Props) => {
  const chunks = useMemo(() => splitHunk(hunk), [hunk]);
  const oneSided = !hunk.oldLines || !hunk.newLines;
  return chunks.map((chunk, index) => (
    <LazyLines key={index} lineCount={chunk.hunk.changes.length} eager={eager && index === 0}>
      <Lines chunk={chunk} path={path} oneSided={oneSided} />
    </LazyLines>
  ));
});

const Lines = memo(({ chunk, path, oneSided }: { chunk: HunkChunk; path: string; oneSided: boolean }) => {
  const split = usePreferences((preferences) => preferences.split) && !oneSided;
  const tokens = useMemo(() => highlightHunk(chunk.hunk, path), [chunk, path]);
  const renderGutter: RenderGutter = ({ side, renderDefault }) => {
    const number = renderDefault();
    return typeof number === "number" ? number + chunk.offset[side] : null;
  };
  const widgets = chunk.missingNewline.map((change) => [getChangeKey(change), "No newline at end of file"]);
  return (
    <Diff
      diffType="modify"
      viewType={split ? "split" : "unified"}
      hunks={[chunk.hunk]}
      tokens={tokens}
      widgets={Object.fromEntries(widgets)}
      renderGutter={renderGutter}
      renderToken={renderToken}
    />
  );
});

/** Renders nested tokens too, because the default renderer would not escape their text. */
const renderToken: RenderToken = (token, _default, index) => renderTokenNode(token, index);

function renderTokenNode({ type, value, children, properties }: TokenNode, index: number) {
  const classNames = type === "edit" ? ["diff-code-edit"] : (properties?.className as string[] | undefined);
  return (
    <span
      key={index}
      className={classNames?.map((name) => (type === "edit" ? name : `syntax-${name}`)).join(" ")}
    >
      {typeof value === "string" ? <EscapedCode text={value} /> : children?.map(renderTokenNode)}
    </span>
  );
}
