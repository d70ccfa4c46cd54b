import { InterlockError, toInterlockError } from "./errors.js";

// Node's fetch times out after five idle minutes even if the server is healthy, so a failure after an attempt
// longer than this restarts the retry timeout.
const LONG_ATTEMPT_MS = 60_000;

/** Backoff for one call. Retries UNAVAILABLE errors for `timeoutMs` after the first failure. */
export class RetryState {
  #firstFailureAt: number | undefined;
  #attemptStartedAt = performance.now();

  constructor(
    private readonly timeoutMs: number,
    private readonly signal?: AbortSignal,
  ) {}

  /** Returns `error` if it is retryable and the timeout has not expired. Otherwise throws it. */
  requireRetryable(error: unknown): InterlockError {
    const now = performance.now();
    if (this.#firstFailureAt === undefined || now - this.#attemptStartedAt > LONG_ATTEMPT_MS)
      this.#firstFailureAt = now;
    const retryable = error instanceof InterlockError && error.reason === "UNAVAILABLE";
    if (!retryable || now - this.#firstFailureAt >= this.timeoutMs) throw error;
    return error;
  }

  /** Sleeps for a delay that grows with the time since the first failure, up to one second. */
  async backOff(): Promise<void> {
    const elapsedMs = performance.now() - (this.#firstFailureAt ?? 0);
    await sleep(Math.min(50 + elapsedMs / 4, 1000), this.signal);
    this.#attemptStartedAt = performance.now();
  }

  /** Backs off if `error` is retryable. Otherwise throws it. */
  async waitBeforeRetry(error: unknown): Promise<void> {
    this.requireRetryable(error);
    await this.backOff();
  }
}

function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    const finish = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", finish);
      if (signal?.aborted) reject(toInterlockError(signal.reason, signal));
      else resolve();
    };
    const timer = setTimeout(finish, signal?.aborted ? 0 : ms);
    signal?.addEventListener("abort", finish);
  });
}
