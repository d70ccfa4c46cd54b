import { AlertIcon, InfoIcon, StopIcon } from "@primer/octicons-react";
import type { ReactNode } from "react";
import { EscapedText } from "../text/EscapedText";

const ICONS = { info: InfoIcon, warning: AlertIcon, danger: StopIcon };

interface Props {
  tone: keyof typeof ICONS;
  action?: ReactNode;
  children: ReactNode;
}

/** A banner with an optional `action` control. Warning and danger tones have the alert role. */
export function Notice({ tone, action, children }: Props) {
  const Icon = ICONS[tone];
  return (
    <div className={`notice ${tone}`} role={tone === "info" ? "note" : "alert"}>
      <Icon />
      <div>{children}</div>
      {action}
    </div>
  );
}

/** Shows the message of `error`, or nothing if it is unset. */
export function ErrorNotice({ error, action }: { error: Error | null | undefined; action?: ReactNode }) {
  return (
    error && (
      <Notice tone="danger" action={action}>
        <EscapedText text={error.message} />
      </Notice>
    )
  );
}
