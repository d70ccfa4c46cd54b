/** One column of a `BarChart`. */
export interface Bar {
  /** The label for the tooltip and for screen readers. */
  name: string;
  /** The axis label. */
  tick?: string;
  count: number;
}

/** A column chart, scaled to the largest count in `bars`. */
export function BarChart({ bars }: { bars: readonly Bar[] }) {
  const maxCount = Math.max(1, ...bars.map(({ count }) => count));
  const descriptions = bars.filter(({ count }) => count).map(({ name, count }) => `${name}: ${count}`);
  return (
    <div className="bars" role="img" aria-label={descriptions.join(", ") || "No data"}>
      {bars.map(({ name, tick, count }, index) => (
        <div key={index} title={`${name}: ${count.toLocaleString()}`} data-tick={tick}>
          <div
            data-count={count === maxCount ? count : undefined}
            style={{ height: `${(100 * count) / maxCount}%` }}
          />
        </div>
      ))}
    </div>
  );
}
