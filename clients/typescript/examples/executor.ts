// An external executor: `notes.add` appends {"text": ...} to DIRECTORY/notes.txt, once for each approval.
//
//   INTERLOCK_TOKEN=... node dist/examples/executor.js DIRECTORY

import { createHash, randomUUID, timingSafeEqual } from "node:crypto";
import { once } from "node:events";
import * as fs from "node:fs";
import { createServer } from "node:http2";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { durationMs } from "@bufbuild/protobuf/wkt";
import { Code, ConnectError, type Interceptor, type ServiceImpl } from "@connectrpc/connect";
import { connectNodeAdapter } from "@connectrpc/connect-node";
import {
  Client,
  type ExecuteRequest,
  ExecutorService,
  Flag,
  InterlockError,
  type Job,
  Outcome,
  Reason,
} from "@interlock/client";

const notesDirectory = process.argv[2] ?? fail("Pass the notes directory as the first argument.");
const runsDirectory = join(notesDirectory, "runs");
const secret = randomUUID();
const sha256 = (text: string) => createHash("sha256").update(text).digest();

const addKind = {
  name: "add",
  description: "Appends a line to the notes.",
  inputSchema: JSON.stringify({
    type: "object",
    properties: { text: { type: "string" } },
    required: ["text"],
  }),
  timeout: { seconds: 30n },
  rollback: "A note can't be undone.",
};

function buildPlan(job: Job | undefined) {
  const input = job?.proposal?.input;
  const text = input?.case === "json" && input.value.text;
  if (typeof text !== "string")
    throw new ConnectError('The input must be {"text": "..."}.', Code.InvalidArgument);
  const digest = sha256(`${fs.realpathSync(notesDirectory)}\0${text}`).toString("hex");
  return { digest, pinned: digest, facts: { kinds: ["add"], flags: [Flag.IRREVERSIBLE] }, preview: { text } };
}

// Synchronous, so a caller that reattaches never observes a partial run.
function executeRun({ runId, job, digest, stopReason }: ExecuteRequest) {
  const recordPath = join(runsDirectory, sha256(runId).toString("hex"));
  if (!fs.existsSync(recordPath)) {
    const currentPlan = buildPlan(job);
    if (stopReason || currentPlan.digest !== digest) return { outcome: Outcome.STALE, reason: stopReason };
    appendDurably(recordPath, ""); // Before the effect: after a crash, the run must not start again.
    appendDurably(join(notesDirectory, "notes.txt"), `${currentPlan.preview.text}\n`);
    appendDurably(recordPath, "done");
  }
  return fs.readFileSync(recordPath, "utf8") === "done"
    ? { outcome: Outcome.SUCCEEDED, summary: "Added a note." }
    : { outcome: Outcome.INTERRUPTED, reason: Reason.CUT_OFF };
}

function appendDurably(path: string, text: string): void {
  fs.appendFileSync(path, text);
  for (const syncPath of [path, join(path, "..")]) {
    const descriptor = fs.openSync(syncPath, "r");
    fs.fsyncSync(descriptor);
    fs.closeSync(descriptor);
  }
}

const executor: ServiceImpl<typeof ExecutorService> = {
  probe: () =>
    fs.existsSync(runsDirectory)
      ? {}
      : { unmetRequirements: ["The notes directory does not exist."], guidance: "Restart the executor." },
  plan: ({ job }) => ({ plan: buildPlan(job) }),
  async *execute(request) {
    yield { update: { case: "result", value: executeRun(request) } };
  },
  cancel: () => ({}), // Runs are synchronous, so there is nothing to cancel.
};

// Without this, any local process could run an action that nobody approved.
const requireSecret: Interceptor = (next) => (request) => {
  if (!timingSafeEqual(sha256(request.header.get("authorization") ?? ""), sha256(`Bearer ${secret}`))) {
    throw new ConnectError("Only Interlock may call this executor.", Code.Unauthenticated);
  }
  return next(request);
};

function fail(message: string): never {
  console.error(`error: ${message}`);
  process.exit(1);
}

fs.mkdirSync(runsDirectory, { recursive: true });
const handler = connectNodeAdapter({
  routes: (router) => router.service(ExecutorService, executor),
  interceptors: [requireSecret],
});
const server = createServer(handler).listen(0, "127.0.0.1");
await once(server, "listening");
const address = `127.0.0.1:${(server.address() as AddressInfo).port}`;

const { INTERLOCK_URL: url, INTERLOCK_TOKEN: token } = process.env;
const { registry } = new Client({ url, token, patienceMs: Infinity });
const route = { target: { case: "address", value: address }, secret } as const;
console.log(`Serving notes.add on ${address}`);
try {
  for (;;) {
    const { heartbeat } = await registry.register({ family: "notes", version: "1", kinds: [addKind], route });
    await sleep(durationMs(heartbeat!));
  }
} catch (error) {
  if (!(error instanceof InterlockError)) throw error;
  fail(`${error.reason}: ${error.message}`);
}
