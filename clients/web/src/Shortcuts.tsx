import { Dialog } from "./ui/Dialog";

const SHORTCUTS = [
  ["j k", "Next or previous action or delivery"],
  ["a", "Approve what is shown"],
  ["r", "Reject, with a comment"],
  ["g", "Approve, and allow similar actions"],
  ["p", "Select files and hunks, with Tab and Space"],
  ["e", "Amend the first file"],
  ["v", "Reveal sensitive content"],
  ["n", "Show a preview that has changed"],
  ["s", "Split or unified diffs"],
  ["x", "Select this action"],
  ["*", "Select all, or none"],
  ["b", "Review the selected actions together"],
  ["R", "Reject the selected actions"],
  ["t", "Next view of a delivery"],
  ["f", "Answer a delivery's question"],
  ["/", "Search a delivery's transcript"],
  ["1 2 3 4 5", "Go to a page"],
  ["Ctrl+Enter", "Confirm a dialog or an answer"],
  ["Esc", "Close a dialog or drawer"],
] as const;

/** The help dialog that lists the keyboard shortcuts. */
export function Shortcuts({ onClose }: { onClose: () => void }) {
  return (
    <Dialog title="Keyboard shortcuts" onClose={onClose}>
      <dl className="shortcuts">
        {SHORTCUTS.map(([keys, description]) => (
          <div key={keys}>
            <dt>{description}</dt>
            <dd>
              {keys.split(" ").map((key) => (
                <kbd key={key}>{key}</kbd>
              ))}
            </dd>
          </div>
        ))}
      </dl>
    </Dialog>
  );
}
