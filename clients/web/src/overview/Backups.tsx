import { useQuery } from "@tanstack/react-query";
import { client } from "../server/client";
import { formatDuration, formatSize, toMillis } from "../text/format";
import { QueryResult } from "../ui/QueryResult";
import { RelativeTime } from "../ui/RelativeTime";

/** A card with the backup store's usage, quota and retention. */
export function Backups() {
  const storage = useQuery({ queryKey: ["action", "storage"], queryFn: () => client.files.getStorage({}) });
  return (
    <section className="card" aria-label="Backups">
      <h2>Backups</h2>
      <QueryResult query={storage}>
        {({ usedBytes, quotaBytes, maxAge, oldest, backupBytes, recordBytes, baselineStoredBytes }) => (
          <>
            <p className="figure">
              <b>{formatSize(usedBytes)}</b> of {formatSize(quotaBytes)}
            </p>
            <progress aria-label="Share of the quota" value={Number(usedBytes)} max={Number(quotaBytes)} />
            <dl className="description-list">
              <div>
                <dt>Retention</dt>
                <dd>{formatDuration(toMillis(maxAge))}</dd>
              </div>
              <div>
                <dt>Oldest</dt>
                <dd>{oldest ? <RelativeTime time={oldest} /> : "none"}</dd>
              </div>
              <div>
                <dt>File backups</dt>
                <dd>{formatSize(backupBytes)}</dd>
              </div>
              <div>
                <dt>Previews and output</dt>
                <dd>{formatSize(recordBytes)}</dd>
              </div>
              <div>
                <dt>Baselines</dt>
                <dd>{formatSize(baselineStoredBytes)}</dd>
              </div>
            </dl>
          </>
        )}
      </QueryResult>
    </section>
  );
}
