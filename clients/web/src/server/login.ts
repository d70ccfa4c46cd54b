/**
 * Login state. The token is in localStorage, which is per port. A cookie would be sent to every port of the
 * host.
 */

import { create } from "zustand";

const TOKEN_KEY = "interlock.token";

/** The token, whether a login code is being redeemed, and the last login error. */
export const useLogin = create(() => ({
  token: localStorage.getItem(TOKEN_KEY) ?? "",
  redeeming: false,
  errorMessage: "",
}));

/** Redeems a login code in the URL, now and on each hash change, and syncs the token between tabs. */
export function initializeLogin(): void {
  addEventListener("storage", () => useLogin.setState({ token: localStorage.getItem(TOKEN_KEY) ?? "" }));
  addEventListener("hashchange", redeemLoginCode);
  void redeemLoginCode();
}

/** Removes the token from all tabs. This tab's sign-in page shows `errorMessage`. */
export function signOut(errorMessage = ""): void {
  localStorage.removeItem(TOKEN_KEY);
  useLogin.setState({ token: "", errorMessage });
}

async function redeemLoginCode(): Promise<void> {
  const code = /^#code=(.*)/.exec(location.hash)?.[1];
  if (code === undefined) return;
  history.replaceState(null, "", "/");
  useLogin.setState({ redeeming: true, errorMessage: "" });
  try {
    const response = await fetch("/login", { method: "POST", body: code });
    if (response.ok) localStorage.setItem(TOKEN_KEY, await response.text());
    else useLogin.setState({ errorMessage: ((await response.json()) as { message: string }).message });
  } catch {
    useLogin.setState({ errorMessage: "The server is unavailable." });
  }
  useLogin.setState({ token: localStorage.getItem(TOKEN_KEY) ?? "", redeeming: false });
}
