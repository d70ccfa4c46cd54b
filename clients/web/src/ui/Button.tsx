import type { Icon } from "@primer/octicons-react";
import type { ComponentProps } from "react";
import { useShortcuts } from "./shortcuts";

type Props = Omit<ComponentProps<"button">, "onClick"> & { onClick?: () => void };

/** A button with an optional `shortcut` key, which calls `onClick` unless the button is disabled. */
export function Button({ shortcut, children, className = "", ...rest }: Props & { shortcut?: string }) {
  return (
    <button type="button" className={`button ${className}`} aria-keyshortcuts={shortcut} {...rest}>
      {children}
      {shortcut && <Shortcut name={shortcut} onPress={!rest.disabled && rest.onClick} />}
    </button>
  );
}

function Shortcut({ name, onPress }: { name: string; onPress: (() => void) | false | undefined }) {
  useShortcuts({ [name]: onPress });
  return <kbd aria-hidden>{name}</kbd>;
}

/** A button that shows only `icon`. `label` is its tooltip and accessible name. */
export function IconButton({ icon: Icon, label, ...rest }: Props & { icon: Icon; label: string }) {
  return (
    <button type="button" className="icon-button" aria-label={label} title={label} {...rest}>
      <Icon />
    </button>
  );
}
