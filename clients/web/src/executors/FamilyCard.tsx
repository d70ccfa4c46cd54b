import { Capability, type Entry } from "@interlock/client";
import { client } from "../server/client";
import { queryClient, useCommand } from "../server/queries";
import { escapeInvisible } from "../text/characters";
import { EscapedText } from "../text/EscapedText";
import { formatEnumName } from "../text/format";
import { Button } from "../ui/Button";
import { RelativeTime } from "../ui/RelativeTime";
import { showToast } from "../ui/Toasts";

const TONES: Partial<Record<Capability, string>> = {
  [Capability.EXECUTOR_READY]: "success",
  [Capability.APPROVED_NOT_EXECUTING]: "danger",
};

/** One executor's kinds and readiness. All `entries` belong to that executor. */
export function FamilyCard({
  name,
  entries,
  onShowRuns,
}: {
  name: string;
  entries: Entry[];
  onShowRuns: () => void;
}) {
  const { family, machine, capability, version, unmetRequirements, guidance, notes, probedAt } = entries[0]!;
  const probe = useCommand(async () => {
    const probed = await client.registry.probeFamily({ family });
    const entry = probed.entries.find((candidate) => candidate.machine === machine);
    await queryClient.invalidateQueries({ queryKey: ["entry"] });
    showToast(`Probed ${name}: ${formatEnumName(entry && Capability[entry.capability])}`);
  });
  const fields = { Needs: unmetRequirements, "Next step": guidance ? [guidance] : [], Notes: notes };
  return (
    <article className="card" aria-label={name}>
      <div className="spread">
        <h3>
          <EscapedText text={name} />
        </h3>
        <span className={`label ${TONES[capability] ?? ""}`}>{formatEnumName(Capability[capability])}</span>
      </div>
      <p className="labels">
        {entries.map(({ kind }) => (
          <code
            key={kind?.name}
            className="chip"
            title={escapeInvisible(`${kind?.description} ${kind?.rollback}`)}
          >
            {kind?.name}
          </code>
        ))}
      </p>
      <dl className="grow">
        {Object.entries(fields).map(
          ([name, texts]) =>
            texts.length > 0 && (
              <div key={name}>
                <dt>{name}</dt>
                {texts.map((text) => (
                  <dd key={text}>
                    <EscapedText text={text} />
                  </dd>
                ))}
              </div>
            ),
        )}
      </dl>
      <div className="toolbar">
        <Button disabled={probe.isPending} onClick={() => probe.mutate()}>
          Probe
        </Button>
        <Button onClick={onShowRuns}>Runs</Button>
        <span className="end muted">
          <EscapedText text={version} />
          {version && probedAt && (
            <>
              , probed <RelativeTime time={probedAt} />
            </>
          )}
        </span>
      </div>
    </article>
  );
}
