// Prints a line for each action event. To resume, pass the cursor from the last line.
//
//   INTERLOCK_TOKEN=... node dist/examples/monitor.js [CURSOR]

import { ActionState, Client, InterlockError } from "@interlock/client";

const client = new Client({ url: process.env.INTERLOCK_URL, token: process.env.INTERLOCK_TOKEN });

try {
  for await (const event of client.watch({ after: process.argv[2] })) {
    if (event.type.case !== "action") continue;
    const { id, state, requester, family, kind, paths } = event.type.value;
    // Quoted, because a file name can contain terminal control characters.
    const names = paths.map(({ path }) => quoteText(path));
    console.log(event.cursor, id, ActionState[state], requester, `${family}.${kind}`, ...names);
  }
} catch (error) {
  if (!(error instanceof InterlockError)) throw error;
  console.error(`error: ${error.reason}: ${error.message}`);
  process.exit(1);
}

function quoteText(text: string): string {
  return JSON.stringify(text).replace(
    /\p{C}/gu,
    (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`,
  );
}
