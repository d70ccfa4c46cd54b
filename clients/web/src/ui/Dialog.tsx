import { XIcon } from "@primer/octicons-react";
import { type KeyboardEvent, type ReactNode, useId, useLayoutEffect, useRef } from "react";
import { IconButton } from "./Button";

interface Props {
  title: ReactNode;
  variant?: "small" | "wide" | "drawer";
  /** Ctrl+Enter clicks the footer's button of class `confirm`. */
  footer?: ReactNode;
  onClose: () => void;
  children: ReactNode;
}

/** A modal dialog. The browser traps focus in it, and restores focus on close. */
export function Dialog({ title, variant = "small", footer, onClose, children }: Props) {
  const element = useRef<HTMLDialogElement>(null);
  const headingId = useId();
  useLayoutEffect(() => {
    const dialog = element.current!;
    dialog.showModal();
    (
      dialog.querySelector<HTMLElement>("textarea, .field > input, :checked[type=radio]") ??
      dialog.querySelector("section")
    )?.focus();
    return () => dialog.close();
  }, []);

  function handleKeyDown(event: KeyboardEvent) {
    const isConfirm = event.key === "Enter" && (event.ctrlKey || event.metaKey);
    if (!(isConfirm || event.key === "Escape") || event.nativeEvent.isComposing) return;
    event.preventDefault(); // `onClose` decides whether the dialog closes.
    event.stopPropagation();
    if (event.repeat) return;
    if (!isConfirm) onClose();
    else element.current!.querySelector<HTMLElement>(":scope > footer .confirm")?.click();
  }
  return (
    <dialog
      ref={element}
      className={variant}
      aria-labelledby={headingId}
      closedby={variant === "drawer" ? "any" : "closerequest"}
      onKeyDown={handleKeyDown}
      onClose={(event) => event.target === element.current && onClose()}
    >
      <header>
        <h2 id={headingId}>{title}</h2>
        <IconButton icon={XIcon} label="Close" onClick={onClose} />
      </header>
      <section className="scroller" tabIndex={0}>
        <div className="stack">{children}</div>
      </section>
      {footer && <footer>{footer}</footer>}
    </dialog>
  );
}
