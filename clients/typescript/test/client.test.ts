// Run by tests/services/host/http/test_typescript.py, which starts the server.

import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { test } from "node:test";
import {
  type Action,
  ActionState,
  Client,
  InterlockError,
  ObservationService,
  proposals,
} from "@interlock/client";
import { injectFaultOnce, startProxy } from "./proxy.js";

const { INTERLOCK_URL: url = "", AGENT_TOKEN: token, REVIEWER_TOKEN, WORKSPACE } = process.env;
const SNAPSHOT_SIZE = 1000; // The maximum batch size.
const agent = new Client({ url, token });
const reviewer = new Client({ url, token: async () => `${REVIEWER_TOKEN}\n` });

async function proposeWrite(path: string, client = agent) {
  return (await client.actions.propose({ proposal: proposals.write(path, "é") })).action!;
}

test("propose, approve, wait and undo", async () => {
  const action = await proposeWrite("a.txt");
  const waiting = agent.wait(action.id);
  await reviewer.actions.approve({ id: action.id, digest: action.digest });
  assert.equal((await waiting).state, ActionState.EXECUTED);
  const edited = await reviewer.actions.propose({ proposal: proposals.edit("a.txt", "é", "ü") });
  assert.equal(readFileSync(`${WORKSPACE}/a.txt`, "utf8"), "ü");
  await reviewer.actions.propose({ proposal: proposals.undo([action, edited.action!]) });
  assert.equal(existsSync(`${WORKSPACE}/a.txt`), false);
  assert.throws(() => proposals.undo([action], { paths: [] }), TypeError);
});

test("nothing is sent unencrypted off loopback", async (t) => {
  const fetchMock = t.mock.method(globalThis, "fetch", async () => new Response(null, { status: 401 }));
  for (const host of ["team.invalid", "192.0.2.7", "127.0.0.1.invalid", "localhost@team.invalid", "[::2]"]) {
    const client = new Client({ url: `HTTP://${host}:7434`, token });
    await assert.rejects(client.actions.getStatus({}), { reason: "INVALID_REQUEST" });
    await assert.rejects(client.watch().next(), { reason: "INVALID_REQUEST" });
  }
  assert.equal(fetchMock.mock.callCount(), 0);
  for (const url of ["https://team.invalid", "http://LocalHost:1", "http://127.0.0.2", "http://[::1]:1"]) {
    await assert.rejects(new Client({ url, token }).actions.getStatus({}));
  }
  assert.equal(fetchMock.mock.callCount(), 4);
});

test("errors carry a reason and metadata", async () => {
  const { id } = await proposeWrite("rejected.txt");
  await reviewer.actions.reject({ id });
  await assert.rejects(reviewer.actions.reject({ id }), (error) => {
    assert(error instanceof InterlockError);
    assert.deepEqual([error.reason, error.metadata.state], ["ALREADY_DECIDED", "REJECTED"]);
    return true;
  });
  await assert.rejects(new Client({ url }).watch().next(), { reason: "UNAUTHENTICATED" });
  await assert.rejects(new Client({ url, token: "a\nb" }).actions.getStatus({}), {
    reason: "UNAUTHENTICATED",
  });
  await assert.rejects(agent.service(ObservationService).publish({}), { reason: "NOT_FOUND" });
  await assert.rejects(
    agent.wait((await proposeWrite("waits.txt")).id, { signal: AbortSignal.timeout(50) }),
    {
      reason: "CANCELLED",
    },
  );
});

test("deliveries and workflows have their stubs", async () => {
  assert.deepEqual((await reviewer.deliveries.listDeliveries({})).deliveries, []);
  const archive = new Uint8Array([1]);
  await assert.rejects(reviewer.workflows.publishWorkflow({ archive }), { reason: "INVALID_PACKAGE" });
});

test("propose retried after a lost response creates one action", async (t) => {
  const injector = injectFaultOnce("lost.txt", "disconnect");
  const action = await proposeWrite(
    "lost.txt",
    new Client({ url: (await startProxy(t, url, injector)).url, token }),
  );
  const { actions } = await agent.actions.listActions({ filter: { path: "lost.txt" } });
  assert(injector.fired);
  assert.deepEqual(
    actions.map(({ id }) => id),
    [action.id],
  );
});

test("calls fail with UNAVAILABLE after the retry timeout", async (t) => {
  const client = new Client({ url: (await startProxy(t, url, () => 10)).url, token, patienceMs: 100 });
  await assert.rejects(client.actions.getStatus({}), { reason: "UNAVAILABLE" });
  await assert.rejects(client.watch().next(), { reason: "UNAVAILABLE" });
});

for (const fault of ["disconnect", "drop"] as const) {
  test(`a watch resumes after a ${fault} fault`, async (t) => {
    const injector = injectFaultOnce(`${fault}-1`, fault);
    let dropping = false;
    const proxy = await startProxy(t, url, (chunk) => {
      dropping &&= !chunk.includes("HTTP/1.1");
      const chunkAction = dropping ? "drop" : injector(chunk);
      dropping = chunkAction === "drop";
      return chunkAction;
    });
    const [states, receivedIds, created]: [string[], string[], string[]] = [[], [], []];
    const options = { fromNow: true, silenceMs: 500, filter: { types: ["action"] } };
    for await (const update of new Client({ url: proxy.url, token }).updates(options)) {
      if (update.type === "connection") states.push(update.state);
      else receivedIds.push(...update.events.map((event) => event.actionId));
      if (created[2] && receivedIds.includes(created[2]) && states.at(-1) === "live") break;
      if (states.at(-1) !== "live" || created.length > 0) continue;
      for (const number of [0, 1, 2]) created.push((await proposeWrite(`${fault}-${number}`)).id);
    }
    assert(injector.fired);
    assert.deepEqual(
      receivedIds.filter((id) => created.includes(id)),
      created,
    );
    assert(states.join().endsWith("live,reconnecting,live"), states.join());
  });
}

test("an interrupted snapshot is delivered complete and once", async (t) => {
  const created: Action[] = [];
  while (created.length < SNAPSHOT_SIZE) {
    created.push(...(await Promise.all(Array.from({ length: 20 }, () => proposeWrite("many.txt")))));
  }
  created.push(await proposeWrite("last.txt"));
  const unlogged = new Set(created.map(({ id }) => id));
  for await (const event of agent.watch({ snapshot: true })) {
    if (unlogged.delete(event.actionId) && unlogged.size === 0) break;
  }
  const injector = injectFaultOnce("last.txt", "disconnect");
  const client = new Client({ url: (await startProxy(t, url, injector)).url, token });
  for await (const update of client.updates({ snapshot: true })) {
    if (update.type === "connection") continue;
    const ids = update.events.map((event) => event.actionId);
    assert.equal(update.type, "snapshot");
    assert.equal(ids.length, (await agent.actions.getStatus({})).pending);
    assert.equal(new Set(ids).size, ids.length);
    break;
  }
  assert(injector.fired);
});

test("a cursor from another log is HISTORY_GONE", async () => {
  await assert.rejects(agent.watch({ after: "000000000000-1" }).next(), { reason: "HISTORY_GONE" });
});

test("returning from or aborting a watch closes its connection", async (t) => {
  const proxy = await startProxy(t, url, () => "pass");
  const client = new Client({ url: proxy.url, token });
  const stream = client.watch();
  await stream.next();
  const closed = new Promise((resolve) => [...proxy.openSockets][0]!.on("close", resolve)); // Perhaps after a reset.
  await Promise.all([closed, stream.return()]);

  const signal = AbortSignal.timeout(100);
  for await (const _ of client.watch({ fromNow: true, signal }));
  assert(signal.aborted);
});

test("output resumes at its offset after a disconnect", async (t) => {
  const proposal = proposals.run("echo one; sleep 0.5; echo two");
  const { action } = await reviewer.actions.propose({ proposal, detach: true });
  const injector = injectFaultOnce("two", "disconnect");
  const client = new Client({ url: (await startProxy(t, url, injector)).url, token: REVIEWER_TOKEN });
  const chunks = [];
  for await (const { data } of client.output(action!.id)) chunks.push(data);
  assert(injector.fired);
  assert.equal(Buffer.concat(chunks).toString(), "one\ntwo\n");
});

test("updates yields a new snapshot after HISTORY_GONE", async (t) => {
  let forged = false;
  const proxy = await startProxy(t, url, (chunk) => {
    const offset = chunk.toString("latin1").search(/[0-9a-f]{24}-\d/);
    if (offset >= 0 && !forged) forged = chunk.write("000000000000", offset) > 0; // A cursor of another log.
    return "pass";
  });
  const options = { snapshot: true, silenceMs: 300, filter: { actor: "nobody" } };
  const cursors = [];
  for await (const update of new Client({ url: proxy.url, token }).updates(options)) {
    if (update.type === "snapshot" && cursors.push(update.cursor) === 2) break;
  }
  assert.deepEqual(
    cursors.map((cursor) => cursor.startsWith("000000000000")),
    [true, false],
  );
});
