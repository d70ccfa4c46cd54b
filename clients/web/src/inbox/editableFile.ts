import { strictUtf8Decoder } from "../text/characters";

/** Converts between a file's text and a textarea's value, which has only LF line endings. */
export interface EditableFile {
  original: string;
  toEditor: (text: string) => string;
  fromEditor: (editorText: string) => string;
}

/** Decodes `content` for a textarea. Throws if a round trip would alter its bytes. */
export function toEditableFile(content: Uint8Array): EditableFile {
  const hint = "Amend it with `interlock review`, which opens your own editor.";
  let original: string;
  try {
    original = strictUtf8Decoder.decode(content);
  } catch {
    throw new Error(`This file is not UTF-8. ${hint}`);
  }
  const bom = original.startsWith("\ufeff") ? "\ufeff" : "";
  const lineEnding = original.includes("\r\n") ? "\r\n" : "\n";
  const toEditor = (text: string) => text.slice(bom.length).replace(/\r\n?/g, "\n");
  const fromEditor = (editorText: string) => bom + editorText.replaceAll("\n", lineEnding);
  if (fromEditor(toEditor(original)) !== original) throw new Error(`This file mixes line endings. ${hint}`);
  return { original, toEditor, fromEditor };
}
