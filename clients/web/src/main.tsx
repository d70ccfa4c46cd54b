import { QueryClientProvider } from "@tanstack/react-query";
import { createRoot } from "react-dom/client";
import "react-diff-view/style/index.css";
import { App } from "./App";
import { queryClient } from "./server/queries";
import { initializeLogin } from "./server/login";
import "./styles/index.css";

initializeLogin();
createRoot(document.getElementById("root")!).render(
  <QueryClientProvider client={queryClient}>
    <App />
  </QueryClientProvider>,
);
