import {
  CpuIcon,
  GraphIcon,
  HistoryIcon,
  InboxIcon,
  QuestionIcon,
  SignOutIcon,
  WorkflowIcon,
} from "@primer/octicons-react";
import { useState } from "react";
import { useBlockedDeliveries } from "./deliveries/queries";
import { NotificationToggle } from "./NotificationToggle";
import { buildLink, navigate, useRoute } from "./route";
import { useLive } from "./server/live";
import { signOut } from "./server/login";
import { Shortcuts } from "./Shortcuts";
import { IconButton } from "./ui/Button";
import { useShortcuts } from "./ui/shortcuts";

const TABS = [
  ["inbox", "Inbox", InboxIcon],
  ["history", "History", HistoryIcon],
  ["executors", "Executors", CpuIcon],
  ["overview", "Overview", GraphIcon],
  ["deliveries", "Deliveries", WorkflowIcon],
] as const;
const CONNECTION_LABELS = { connecting: "Connecting", live: "Live", reconnecting: "Offline" };

/** The navigation bar, with pending counts and the connection state. Also sets the document title. */
export function Header() {
  const currentPage = useRoute((route) => route.page);
  const inbox = useLive((live) => live.pending.length);
  const deliveries = useBlockedDeliveries().length;
  const counts: Partial<Record<string, number>> = { inbox, deliveries };
  const totalCount = inbox + deliveries;
  const connection = useLive((live) => live.connection);
  const [helpOpen, setHelpOpen] = useState(false);
  useShortcuts({
    "?": () => setHelpOpen(true),
    ...Object.fromEntries(TABS.map(([page], index) => [index + 1, () => navigate(buildLink(page))])),
  });
  return (
    <header className="app-header">
      <title>{totalCount ? `(${totalCount}) Interlock` : "Interlock"}</title>
      <span className="brand">
        <img src="/icon.svg" alt="" width={22} height={22} /> Interlock
      </span>
      <nav aria-label="Pages">
        {TABS.map(([page, name, Icon]) => (
          <a key={page} href={buildLink(page)} aria-current={page === currentPage && "page"}>
            <Icon /> {name}
            {counts[page] ? <span className="count">{counts[page].toLocaleString()}</span> : null}
          </a>
        ))}
      </nav>
      <span className={`connection ${connection}`}>{CONNECTION_LABELS[connection]}</span>
      <NotificationToggle />
      <IconButton icon={QuestionIcon} label="Keyboard shortcuts" onClick={() => setHelpOpen(true)} />
      <IconButton icon={SignOutIcon} label="Sign out" onClick={() => signOut()} />
      {helpOpen && <Shortcuts onClose={() => setHelpOpen(false)} />}
    </header>
  );
}
