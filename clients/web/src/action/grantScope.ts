import type { Likeness } from "@interlock/client";

/** Describes the commands and action kinds that a grant with `scope` allows. */
export function formatGrantScope(scope: Likeness | undefined): string {
  if (!scope) return "";
  const { commands, readOnly, family, kinds, directory, lifts } = scope;
  const parts = commands.map(
    ({ words, exact }) => `${words.map(quoteShellWord).join(" ")}${exact ? "" : " …"}`,
  );
  if (readOnly) parts.push("any read-only command");
  if (kinds.length)
    parts.push(`${family} ${kinds.join(", ")} ${directory ? `under ${directory}/` : "anywhere"}`);
  return parts.join(", ") + (lifts.length ? `, despite the rule ${lifts.join(", ")}` : "");
}

function quoteShellWord(word: string): string {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`;
}
