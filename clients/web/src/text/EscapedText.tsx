import { escapeCharacters, escapeInvisible, INVISIBLE_IN_CODE, INVISIBLE_IN_NAME } from "./characters";

const MAX_HIGHLIGHTED_ESCAPES = 500;

/** Untrusted single-line `text`, with invisible characters escaped and its bidi direction isolated. */
export function EscapedText({ text }: { text: string }) {
  return <bdi dir="ltr">{renderEscaped(text, INVISIBLE_IN_NAME)}</bdi>;
}

/** Untrusted file content or command text. Like `EscapedText`, but keeps tabs and line breaks. */
export function EscapedCode({ text }: { text: string }) {
  return renderEscaped(text, INVISIBLE_IN_CODE);
}

function renderEscaped(text: string, pattern: RegExp) {
  const parts = text.split(pattern);
  if (parts.length > 2 * MAX_HIGHLIGHTED_ESCAPES)
    return parts.map((part, index) => (index % 2 ? escapeInvisible(part) : part)).join("");
  return parts.map((part, index) => {
    if (index % 2 === 0) return part;
    const endsLine = part === "\r" && (parts[index + 1] || "\n").startsWith("\n");
    return (
      <span key={index} className={endsLine ? "escape subtle" : "escape"}>
        {escapeCharacters(part)}
      </span>
    );
  });
}
