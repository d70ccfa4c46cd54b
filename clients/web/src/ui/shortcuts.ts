import { useLayoutEffect, useEffectEvent } from "react";

/** Binds single-key `handlers`. They are disabled while a text field has focus or a dialog is open. */
export function useShortcuts(handlers: Readonly<Record<string, (() => void) | false | undefined>>): void {
  const handleKeyDown = useEffectEvent((event: KeyboardEvent) => {
    const handler = handlers[event.key];
    if (!handler || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.repeat && !"jk".includes(event.key)) return; // Auto-repeat must not decide several actions.
    if (document.querySelector("dialog[open], :is(textarea, select, input:not([type=checkbox])):focus"))
      return;
    event.preventDefault();
    handler();
  });
  useLayoutEffect(() => {
    const listener = (event: KeyboardEvent) => handleKeyDown(event);
    addEventListener("keydown", listener);
    return () => removeEventListener("keydown", listener);
  }, []);
}
