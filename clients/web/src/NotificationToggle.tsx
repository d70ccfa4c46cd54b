import { BellIcon, BellSlashIcon } from "@primer/octicons-react";
import { useEffect } from "react";
import { formatSubject } from "./action/display";
import { usePreferences } from "./preferences";
import { buildLink, navigate } from "./route";
import { useLive } from "./server/live";
import { escapeInvisible } from "./text/characters";
import { IconButton } from "./ui/Button";
import { showToast } from "./ui/Toasts";

/** Turns desktop notifications of new actions on and off. */
export function NotificationToggle() {
  const enabled = usePreferences((preferences) => preferences.notifications);
  useEffect(() => (enabled ? subscribeToNewActions() : undefined), [enabled]);
  if (!("Notification" in window)) return null;

  async function toggleNotifications() {
    const notifications = !enabled && (await Notification.requestPermission()) === "granted";
    if (!enabled && !notifications) showToast("The browser blocks notifications from this page.");
    usePreferences.setState({ notifications });
  }
  return (
    <IconButton
      icon={enabled ? BellIcon : BellSlashIcon}
      label="Notifications"
      aria-pressed={enabled}
      onClick={toggleNotifications}
    />
  );
}

function subscribeToNewActions(): () => void {
  return useLive.subscribe((state, previous) => {
    const action = state.pending.findLast(({ id }) => previous.open && !previous.open.has(id));
    if (!action || document.hasFocus()) return;
    // A shared tag makes each notification replace the previous one, from any tab.
    const options = { body: escapeInvisible(formatSubject(action)), tag: "interlock" };
    new Notification(`${action.requester} requests approval`, options).onclick = () => {
      focus();
      navigate(buildLink("inbox", { id: action.id }));
    };
  });
}
