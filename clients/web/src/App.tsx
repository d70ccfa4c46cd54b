import { useEffect } from "react";
import { Deliveries } from "./deliveries/Deliveries";
import { Executors } from "./executors/Executors";
import { Header } from "./Header";
import { History } from "./history/History";
import { Inbox } from "./inbox/Inbox";
import { Notices } from "./Notices";
import { Overview } from "./overview/Overview";
import { useRoute } from "./route";
import { useLogin } from "./server/login";
import { startSharedWatch } from "./server/sharedWatch";
import { SignIn } from "./SignIn";
import { ErrorBoundary } from "./ui/ErrorBoundary";
import { Toasts } from "./ui/Toasts";

const PAGES = new Map(
  Object.entries({
    inbox: Inbox,
    history: History,
    executors: Executors,
    overview: Overview,
    deliveries: Deliveries,
  }),
);

/** The root component: the console if there is a token, or else the sign-in page. */
export function App() {
  const { token, redeeming } = useLogin();
  if (redeeming) return null;
  return token ? <Console key={token} /> : <SignIn />;
}

function Console() {
  const page = useRoute((route) => route.page);
  const Page = PAGES.get(page) ?? Inbox;
  useEffect(startSharedWatch, []);
  return (
    <>
      <Header />
      <main>
        <Notices />
        <ErrorBoundary key={page}>
          <Page />
        </ErrorBoundary>
      </main>
      <Toasts />
    </>
  );
}
