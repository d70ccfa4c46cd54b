import { Component, type ReactNode } from "react";
import { Button } from "./Button";
import { ErrorNotice } from "./Notice";

/** Replaces `children`, including their controls, with an error notice if they fail to render. */
export class ErrorBoundary extends Component<{ children: ReactNode }, { error?: Error }> {
  override state: { error?: Error } = {};

  static getDerivedStateFromError(cause: unknown) {
    return {
      error: new Error(`The console failed to render this view (${cause}). Use the command line instead.`),
    };
  }

  override render() {
    if (!this.state.error) return this.props.children;
    const reloadButton = <Button onClick={() => location.reload()}>Reload</Button>;
    return (
      <div className="page">
        <ErrorNotice error={this.state.error} action={reloadButton} />
      </div>
    );
  }
}
