import { type Action, Flag, isFinal } from "@interlock/client";
import { useQuery } from "@tanstack/react-query";
import { useLayoutEffect, useRef } from "react";
import { shortenId } from "../action/display";
import { Masked } from "../action/Masked";
import { TextBlock } from "../text/TextBlock";
import { ErrorNotice } from "../ui/Notice";
import { type OutputTail, readOutputTail } from "./outputTail";

const POLL_INTERVAL_MS = 500;

/**
 * The live output of `action`. Polls, because a stream per tab would exhaust the browser's six connections.
 */
export function Output({ action }: { action: Action }) {
  const { data, error } = useQuery<OutputTail>({
    queryKey: ["output", action.id],
    queryFn: ({ client: cache, queryKey, signal }) =>
      readOutputTail(action, signal, cache.getQueryData(queryKey)),
    refetchInterval: ({ state }) =>
      state.data?.final || (state.error && isFinal(action)) ? false : POLL_INTERVAL_MS,
  });
  if (!data?.text) return <ErrorNotice error={error} />;
  return (
    <div className="box">
      <h3>Output</h3>
      {data.truncated && (
        <p className="note">
          <span>
            Earlier output is truncated. <code>interlock show {shortenId(action.id)} --output</code> prints
            all output that is retained.
          </span>
        </p>
      )}
      <Masked sensitive={action.flags.includes(Flag.SENSITIVE)}>
        <Tail text={data.text} />
      </Masked>
    </div>
  );
}

/** Keeps `text` scrolled to its end, unless the user has scrolled up. */
function Tail({ text }: { text: string }) {
  const container = useRef<HTMLDivElement>(null);
  const following = useRef(true);
  useLayoutEffect(
    () => void (following.current && container.current!.scrollTo(0, container.current!.scrollHeight)),
    [text],
  );
  return (
    <div
      ref={container}
      className="scroller output"
      role="log"
      aria-label="Output"
      tabIndex={0}
      onScroll={({ currentTarget: { scrollHeight, scrollTop, clientHeight } }) => {
        following.current = scrollHeight - scrollTop - clientHeight < 40;
      }}
    >
      <TextBlock text={text} />
    </div>
  );
}
