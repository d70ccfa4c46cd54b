import { Capability, type Entry } from "@interlock/client";
import { useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { client, fetchPages } from "../server/client";
import { QueryResult } from "../ui/QueryResult";
import { FamilyCard } from "./FamilyCard";
import { Runs } from "./Runs";

const POLL_INTERVAL_MS = 10_000; // Runs, and probes that change nothing, emit no entry event.

/** The page that shows a card for each registered executor, grouped by readiness. */
export function Executors() {
  const entries = useQuery({ queryKey: ["entry"], queryFn: listEntries, refetchInterval: POLL_INTERVAL_MS });
  const [openFamily, setOpenFamily] = useState<string>();

  function renderSection(title: string, families: [string, Entry[]][]) {
    return (
      families.length > 0 && (
        <>
          <h2>
            {title} <span className="count">{families.length}</span>
          </h2>
          <div className="cards">
            {families.map(([name, entries]) => (
              <FamilyCard
                key={name}
                name={name}
                entries={entries}
                onShowRuns={() => setOpenFamily(entries[0]!.family)}
              />
            ))}
          </div>
        </>
      )
    );
  }
  return (
    <div className="scroller">
      <div className="page stack">
        <h1 className="visually-hidden">Executors</h1>
        <QueryResult query={entries}>
          {(allEntries) => {
            const families = groupByExecutor(allEntries);
            const ready = families.filter(([, [entry]]) => entry?.capability === Capability.EXECUTOR_READY);
            const notReady = families.filter((family) => !ready.includes(family));
            return (
              <>
                {renderSection("Ready", ready)}
                {renderSection("Not ready", notReady)}
              </>
            );
          }}
        </QueryResult>
      </div>
      {openFamily && <Runs family={openFamily} onClose={() => setOpenFamily(undefined)} />}
    </div>
  );
}

/** In a team, each machine has its own executor of a built-in family. */
function groupByExecutor(entries: Entry[]): [string, Entry[]][] {
  const hasMultipleMachines = new Set(entries.map(({ machine }) => machine).filter(Boolean)).size > 1;
  const getName = ({ family, machine }: Entry) =>
    hasMultipleMachines && machine ? `${family} on ${machine}` : family;
  return [...Map.groupBy(entries, getName)];
}

async function listEntries(): Promise<Entry[]> {
  return (await fetchPages(client.registry.listEntries)).flatMap(({ entries }) => entries);
}
