/** Decodes bytes and escapes invisible characters, in the same notation as the CLI. */

/** Matches a run of characters that are invisible, reorder text or look like a space. */
export const INVISIBLE_IN_CODE = /((?:(?![ \t\n\ufe0f])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}])+)/u;
/** Like `INVISIBLE_IN_CODE`, but also matches tabs and line breaks. */
export const INVISIBLE_IN_NAME = /((?:(?![ \ufe0f])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}])+)/u;

/** Throws on invalid UTF-8, and preserves a BOM. */
export const strictUtf8Decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

/** Decodes `bytes` as UTF-8. An invalid byte becomes a lone surrogate, which is displayed like `<FF>`. */
export function decodeBytes(bytes: Uint8Array): string {
  const lossy = new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes);
  if (!lossy.includes("\ufffd")) return lossy;
  const characters: string[] = [];
  for (let offset = 0; offset < bytes.length;) {
    const length = getSequenceLength(bytes, offset);
    const byte = bytes[offset]!;
    if (length > 1) characters.push(strictUtf8Decoder.decode(bytes.subarray(offset, offset + length)));
    else characters.push(String.fromCharCode(length ? byte : 0xdc00 + byte));
    offset += length || 1;
  }
  return characters.join("");
}

/** Returns the length of the UTF-8 sequence at `offset`, or 0 if it is invalid (RFC 3629, section 4). */
function getSequenceLength(bytes: Uint8Array, offset: number): number {
  const first = bytes[offset]!;
  const length =
    first < 0x80 ? 1 : first < 0xc2 ? 0 : first < 0xe0 ? 2 : first < 0xf0 ? 3 : first < 0xf5 ? 4 : 0;
  let low = first === 0xe0 ? 0xa0 : first === 0xf0 ? 0x90 : 0x80;
  let high = first === 0xed ? 0x9f : first === 0xf4 ? 0x8f : 0xbf;
  for (let next = offset + 1; next < offset + length; next++, low = 0x80, high = 0xbf) {
    const byte = bytes[next] ?? 0;
    if (byte < low || byte > high) return 0;
  }
  return length;
}

/** Escapes every one of `characters`, as in `^M`, `<FF>` or `<U+202E>`. */
export function escapeCharacters(characters: string): string {
  const formatHex = (code: number, width: number) => code.toString(16).toUpperCase().padStart(width, "0");
  return Array.from(characters, (character) => {
    const code = character.codePointAt(0)!;
    if (code < 0x80) return `^${String.fromCharCode(code ^ 0x40)}`;
    return code >= 0xdc80 && code <= 0xdcff
      ? `<${formatHex(code - 0xdc00, 2)}>`
      : `<U+${formatHex(code, 4)}>`;
  }).join("");
}

/** Escapes the invisible characters in `name` as plain text, for labels and notifications. */
export function escapeInvisible(name: string): string {
  return name.replace(new RegExp(INVISIBLE_IN_NAME, "gu"), escapeCharacters);
}

/** Splits `text` at line feeds. A trailing one adds no empty line. */
export function splitLines(text: string): string[] {
  return text.replace(/\n$/, "").split("\n");
}
