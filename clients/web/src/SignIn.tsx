import { useLogin } from "./server/login";
import { Notice } from "./ui/Notice";

/** The signed-out page, which explains how to get a login link. */
export function SignIn() {
  const loginError = useLogin((login) => login.errorMessage);
  return (
    <main className="sign-in">
      <title>Sign in · Interlock</title>
      <img src="/icon.svg" alt="" width={48} height={48} />
      <h1>Sign in to Interlock</h1>
      {loginError && <Notice tone="warning">{loginError}</Notice>}
      <p className="muted">Run this in a terminal. It opens a link that works once.</p>
      <pre>interlock open</pre>
    </main>
  );
}
