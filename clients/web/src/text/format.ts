/** Formats numbers, durations and enum names for display. */

/** A protobuf Timestamp or Duration. */
export interface ProtoTime {
  seconds: bigint;
  nanos: number;
}

const UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["m", 60_000],
  ["s", 1000],
] as const;

/** Converts `time` to milliseconds, or to 0 if it is unset. */
export function toMillis(time: ProtoTime | undefined): number {
  return time ? Number(time.seconds) * 1000 + time.nanos / 1e6 : 0;
}

/** Formats `ms` in its largest whole unit, such as "5m". */
export function formatDuration(ms: number): string {
  const [unit, unitMs] = UNITS.find(([, unitMs]) => ms >= unitMs) ?? UNITS[3];
  return `${Math.max(0, Math.floor(ms / unitMs))}${unit}`;
}

/** Formats the time between `from` and `to`, such as "250 ms" or "5m". */
export function formatElapsed(from: ProtoTime | undefined, to: ProtoTime): string {
  const ms = toMillis(to) - toMillis(from);
  return ms < 1000 ? `${Math.round(ms)} ms` : formatDuration(ms);
}

/** Formats `count` with the singular or plural noun, such as "3 paths". */
export function formatCount(count: number, noun: string, plural = `${noun}s`): string {
  return `${count.toLocaleString()} ${count === 1 ? noun : plural}`;
}

/** Formats `bytes` in binary units, such as "1.5 MiB". */
export function formatSize(bytes: bigint): string {
  const power = Math.min(Math.floor((bytes.toString(2).length - 1) / 10), 4);
  return `${Number((Number(bytes) / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** Formats an enum value's `name`: HARD_LINK becomes "hard link". */
export function formatEnumName(name: string | undefined): string {
  return (name ?? "unknown").toLowerCase().replaceAll("_", " ");
}
