import type { Action } from "@interlock/client";
import { useQuery } from "@tanstack/react-query";
import { client, fetchPages } from "../server/client";
import { formatCount, formatDuration, toMillis } from "../text/format";
import { QueryResult } from "../ui/QueryResult";
import { type Bar, BarChart } from "./BarChart";
import { DeliveryStats } from "./DeliveryStats";

const HOUR_MS = 3_600_000;
const HOURS = 24;
const MAX_PAGES = 5;
const POLL_INTERVAL_MS = 30_000;
const LATENCY_BUCKETS_MS = [10_000, 60_000, 300_000, 1_800_000, Infinity];

/** Charts of the last day's actions by hour, and of the time that reviewers took to decide. */
export function Activity() {
  const recent = useQuery({
    queryKey: ["activity"],
    queryFn: listRecentActions,
    refetchInterval: POLL_INTERVAL_MS,
  });
  return (
    <>
      <section className="card" aria-label="Activity">
        <h2>Activity</h2>
        <QueryResult query={recent}>
          {({ actions, start, truncated }) => (
            <>
              <p className="figure">
                <b>{formatCount(actions.length, "action")}</b>{" "}
                {truncated ? "(older actions omitted)" : "in 24 hours"}
              </p>
              <BarChart bars={countByHour(actions, start)} />
              <DeliveryStats since={start} />
            </>
          )}
        </QueryResult>
      </section>
      <section className="card" aria-label="Time to decision">
        <h2>Time to decision</h2>
        <QueryResult query={recent}>{({ actions }) => <DecisionLatency actions={actions} />}</QueryResult>
      </section>
    </>
  );
}

async function listRecentActions() {
  const start = new Date().setMinutes(0, 0, 0) - (HOURS - 1) * HOUR_MS;
  const filter = { since: { seconds: BigInt(start / 1000) } };
  const pages = await fetchPages((paging) => client.actions.listActions({ filter, ...paging }), MAX_PAGES);
  return {
    actions: pages.flatMap((page) => page.actions),
    start,
    truncated: pages.at(-1)?.nextPageToken !== "",
  };
}

function countByHour(actions: readonly Action[], start: number): Bar[] {
  const hours = Map.groupBy(actions, ({ createdAt }) => Math.floor((toMillis(createdAt) - start) / HOUR_MS));
  return Array.from({ length: HOURS }, (_, hour) => {
    const name = new Date(start + hour * HOUR_MS).toLocaleTimeString([], { hour: "numeric" });
    return { name, tick: hour % 6 === 3 ? name : undefined, count: hours.get(hour)?.length ?? 0 };
  });
}

function DecisionLatency({ actions }: { actions: readonly Action[] }) {
  const latencies = actions
    .filter(({ verdict, supersedes }) => verdict?.reviewer && !verdict.selfApproved && !supersedes)
    .map(({ verdict, createdAt }) => toMillis(verdict?.decidedAt) - toMillis(createdAt))
    .sort((a, b) => a - b);
  const buckets = Map.groupBy(latencies, (latency) => LATENCY_BUCKETS_MS.find((limit) => latency < limit));
  const bars = LATENCY_BUCKETS_MS.map((limit) => {
    const name = limit === Infinity ? "longer" : `< ${formatDuration(limit)}`;
    return { name, tick: name, count: buckets.get(limit)?.length ?? 0 };
  });
  const median = latencies[latencies.length >> 1];
  return (
    <>
      <p className="figure">
        <b>{median === undefined ? "None" : median < 1000 ? "< 1s" : formatDuration(median)}</b>{" "}
        {median === undefined
          ? "decided by a person"
          : `median of ${formatCount(latencies.length, "decision")}`}
      </p>
      <BarChart bars={bars} />
    </>
  );
}
