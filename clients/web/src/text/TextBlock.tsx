import { memo, useMemo } from "react";
import { groupLines, LazyLines } from "../ui/LazyLines";
import { splitLines } from "./characters";
import { EscapedCode } from "./EscapedText";

/** Preformatted, escaped `text` of any length. Lines are rendered lazily. */
export function TextBlock({ text }: { text: string }) {
  const groups = useMemo(() => groupLines(splitLines(text)), [text]);
  return (
    <div className="text-block">
      {groups.map((lines, index) => (
        <LineGroup key={index} text={lines.join("\n") + "\n"} lineCount={lines.length} eager={index === 0} />
      ))}
    </div>
  );
}

const LineGroup = memo(({ text, lineCount, eager }: { text: string; lineCount: number; eager: boolean }) => (
  <LazyLines lineCount={lineCount} eager={eager}>
    <pre>
      <EscapedCode text={text} />
    </pre>
  </LazyLines>
));
