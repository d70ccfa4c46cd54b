import { create } from "zustand";
import { EscapedText } from "../text/EscapedText";

const TOAST_DURATION_MS = 6000;
const useToast = create(() => ({ text: "" }));
let timer: number | undefined;

/** Shows `text` for `TOAST_DURATION_MS`, replacing the current toast. */
export function showToast(text: string): void {
  useToast.setState({ text });
  clearTimeout(timer);
  timer = setTimeout(() => useToast.setState({ text: "" }), TOAST_DURATION_MS);
}

/** The live region in which `showToast` messages appear. */
export function Toasts() {
  const { text } = useToast();
  return (
    <div className="toast" role="status">
      {text && <EscapedText text={text} />}
    </div>
  );
}
