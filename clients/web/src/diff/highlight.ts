import { type HunkData, type HunkTokens, markEdits, tokenize } from "react-diff-view";
import bash from "refractor/bash";
import { refractor } from "refractor/core";
import cpp from "refractor/cpp";
import css from "refractor/css";
import go from "refractor/go";
import java from "refractor/java";
import json from "refractor/json";
import python from "refractor/python";
import ruby from "refractor/ruby";
import rust from "refractor/rust";
import sql from "refractor/sql";
import toml from "refractor/toml";
import tsx from "refractor/tsx";
import yaml from "refractor/yaml";

[bash, cpp, css, go, java, json, python, ruby, rust, sql, toml, tsx, yaml].forEach(refractor.register);
refractor.alias({ rust: "rs", cpp: ["h", "cc", "hpp"], javascript: ["mjs", "cjs"], python: "pyi" });

const MAX_LINE_LENGTH = 500; // Grammars and word diffs take more than linear time.
const highlighter = {
  highlight: (text: string, language: string) => refractor.highlight(text, language).children,
};

/** Tokenizes `hunk` with syntax highlighting for the extension of `path`, and word-level edit marks. */
export function highlightHunk(hunk: HunkData, path: string): HunkTokens {
  // Always return tokens: without them the viewer would not escape invisible characters.
  if (hunk.changes.some(({ content }) => content.length > MAX_LINE_LENGTH)) return tokenize([hunk]);
  // The word diff would split a surrogate pair.
  const hasSurrogates = hunk.changes.some(({ content }) => /[\ud800-\udfff]/.test(content));
  const enhancers = hasSurrogates ? [] : [markEdits([hunk], { type: "block" })];
  const language = path.slice(path.lastIndexOf(".") + 1).toLowerCase();
  if (typeof refractor.languages[language] !== "object") return tokenize([hunk], { enhancers });
  // The viewer's types describe an older refractor, whose `highlight` returned the children.
  return tokenize([hunk], { enhancers, highlight: true, language, refractor: highlighter as never });
}
