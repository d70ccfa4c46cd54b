import type { UseQueryResult } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { useCommand } from "../server/queries";
import { escapeInvisible } from "../text/characters";
import { EscapedText } from "../text/EscapedText";
import { Button } from "../ui/Button";
import { QueryResult } from "../ui/QueryResult";
import { TruncatedList } from "../ui/TruncatedList";

/** Something that an agent holds for a time: a grant or an intent. */
export interface Lease {
  id: string;
  holder: string;
  workspace: string;
  description: string;
  term: ReactNode;
  /** Replaces the end button, if the lease can't be ended here. */
  control?: ReactNode;
}

interface Props {
  title: string;
  emptyText: string;
  query: UseQueryResult<Lease[]>;
  endLabel: string;
  onEnd: (id: string) => Promise<unknown>;
}

/** A list of the leases from `query`, each with a button that calls `onEnd`. */
export function Leases({ title, emptyText, query, endLabel, onEnd }: Props) {
  const endMutation = useCommand((id: string) => onEnd(id).then(() => query.refetch()));
  const renderRow = ({ id, holder, workspace, description, term, control }: Lease) => (
    <div key={id} className="line lease">
      <div className="grow">
        <p className="mono">
          <EscapedText text={description} />
        </p>
        <p className="muted">
          <EscapedText text={holder} /> in {workspace} · {term}
        </p>
      </div>
      {control ?? (
        <Button
          className="danger"
          aria-label={`${endLabel} ${escapeInvisible(description)}`}
          onClick={() => endMutation.mutate(id)}
        >
          {endLabel}
        </Button>
      )}
    </div>
  );
  return (
    <section className="box" aria-label={title}>
      <h2>{title}</h2>
      <QueryResult query={query}>
        {(leases) =>
          leases.length ? (
            <TruncatedList items={leases} noun="row">
              {renderRow}
            </TruncatedList>
          ) : (
            <p className="line muted">{emptyText}</p>
          )
        }
      </QueryResult>
    </section>
  );
}
