import type { Delivery, Manifest as ManifestMessage } from "@interlock/client";
import { EscapedText } from "../text/EscapedText";
import { DescriptionList } from "../ui/DescriptionList";

/** The workflow and role bindings of `delivery`. Only the worktree and scope need a readable `manifest`. */
export function Manifest({
  delivery,
  manifest,
}: {
  delivery: Delivery;
  manifest: ManifestMessage | undefined;
}) {
  const { package: workflow, bindings } = delivery;
  return (
    <>
      <section className="box" aria-label="Manifest">
        <h3>Manifest</h3>
        <div className="line">
          <DescriptionList
            items={[
              ["Workflow", renderCode(`${workflow?.name}@${workflow?.version}`)],
              ["Source", renderCode(workflow?.source)],
              ["Package SHA-256", renderCode(workflow?.sha256)],
              ["Manifest SHA-256", renderCode(delivery.manifestSha256)],
              ["Worktree", renderCode(manifest?.worktree)],
              ["Scope", renderCode(manifest?.scope.join(", "))],
              ["Agent", renderCode(delivery.agent)],
              ["Id", renderCode(delivery.id)],
            ]}
          />
        </div>
      </section>
      {bindings.length > 0 && (
        <section className="box" aria-label="Bindings">
          <h3>Bindings</h3>
          <div className="line">
            <DescriptionList
              items={bindings.map(({ role, provider, version, model }) => [
                role,
                <>
                  {renderCode(model)} on {renderCode(`${provider} ${version}`)}
                </>,
              ])}
            />
          </div>
        </section>
      )}
    </>
  );
}

function renderCode(text: string | undefined) {
  return (
    text && (
      <code>
        <EscapedText text={text} />
      </code>
    )
  );
}
