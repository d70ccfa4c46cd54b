import type { Delivery, TranscriptEntry } from "@interlock/client";
import { useQuery } from "@tanstack/react-query";
import { useRef, useState } from "react";
import { client } from "../server/client";
import { EscapedText } from "../text/EscapedText";
import { TextBlock } from "../text/TextBlock";
import { Button } from "../ui/Button";
import { QueryResult } from "../ui/QueryResult";
import { RelativeTime } from "../ui/RelativeTime";
import { useShortcuts } from "../ui/shortcuts";
import { isOpen } from "./State";

/** Transcript entries and notes emit no event, so they are polled. */
export const POLL_INTERVAL_MS = 2000;
const TONES: Record<string, string> = { note: "info", answer: "success", failure: "danger" };
const PROSE_KINDS = ["message", "note", "answer"];

/** The searchable, paged transcript of `delivery`. */
export function Transcript({ delivery }: { delivery: Delivery }) {
  const [searchInput, setSearchInput] = useState("");
  const input = useRef<HTMLInputElement>(null);
  useShortcuts({ "/": () => input.current?.focus() });
  const search = searchInput.trim();
  return (
    <>
      <input
        ref={input}
        type="search"
        aria-label="Search the transcript"
        placeholder="Search the transcript"
        value={searchInput}
        onChange={(event) => setSearchInput(event.target.value)}
      />
      <section className="box" aria-label="Transcript">
        <TranscriptPage key={search} delivery={delivery} search={search} pageToken="" />
      </section>
    </>
  );
}

/** A transcript is append-only, so only its last page is refetched. */
function TranscriptPage({
  delivery,
  search,
  pageToken,
}: {
  delivery: Delivery;
  search: string;
  pageToken: string;
}) {
  const { id } = delivery;
  const [nextPageOpen, setNextPageOpen] = useState(false);
  const page = useQuery({
    queryKey: ["delivery", "transcript", id, search, pageToken],
    queryFn: ({ signal }) => client.deliveries.readTranscript({ id, search, pageToken }, { signal }),
    enabled: ({ state }) => !state.data?.nextPageToken,
    refetchInterval: isOpen(delivery) && POLL_INTERVAL_MS,
  });
  return (
    <QueryResult query={page}>
      {({ entries, nextPageToken }) => (
        <>
          {entries.map((entry, index) => (
            <Entry key={index} entry={entry} collapsed={entry.kind === "brief" && !search} />
          ))}
          {entries.length === 0 && !pageToken && (
            <p className="line muted">
              {search ? "No entry contains this text." : "The transcript is empty."}
            </p>
          )}
          {nextPageOpen && <TranscriptPage delivery={delivery} search={search} pageToken={nextPageToken} />}
          {nextPageToken && !nextPageOpen && (
            <Button className="more" onClick={() => setNextPageOpen(true)}>
              Load later
            </Button>
          )}
        </>
      )}
    </QueryResult>
  );
}

/** One transcript entry or note, in a collapsible element. */
export function Entry({ entry, collapsed = false }: { entry: TranscriptEntry; collapsed?: boolean }) {
  const { kind, author, step, attempt, text, time } = entry;
  const stepLabel = [step, attempt > 1 && `attempt ${attempt}`].filter(Boolean).join(" · ");
  return (
    <details className={`line entry ${PROSE_KINDS.includes(kind) ? "prose" : ""}`} open={!collapsed}>
      <summary>
        <span className={`label ${TONES[kind] ?? ""}`}>{kind}</span>
        <span className="truncate grow">
          <b>
            <EscapedText text={author || "Interlock"} />
          </b>{" "}
          <span className="muted">
            <EscapedText text={stepLabel} />
          </span>
        </span>
        <span className="end muted">
          <RelativeTime time={time} />
        </span>
      </summary>
      <TextBlock text={text} />
    </details>
  );
}
