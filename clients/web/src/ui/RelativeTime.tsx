import { create } from "zustand";
import { formatDuration, type ProtoTime, toMillis } from "../text/format";

const useTick = create(() => 0);
setInterval(() => useTick.setState((tick) => tick + 1, true), 5000);

/** Shows the time since `time`, or with `remaining` the time until it. Updates every five seconds. */
export function RelativeTime({
  time,
  remaining = false,
}: {
  time: ProtoTime | undefined;
  remaining?: boolean;
}) {
  useTick();
  const date = new Date(toMillis(time));
  const elapsedMs = Date.now() - date.getTime();
  return (
    <time dateTime={date.toISOString()} title={date.toLocaleString()}>
      {remaining
        ? `${formatDuration(-elapsedMs)} left`
        : elapsedMs < 5000
          ? "just now"
          : `${formatDuration(elapsedMs)} ago`}
    </time>
  );
}
