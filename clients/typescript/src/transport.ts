import type { DescMessage, MessageInitShape } from "@bufbuild/protobuf";
import type { Transport } from "@connectrpc/connect";
import { InterlockError, toInterlockError } from "./errors.js";
import { RetryState } from "./retry.js";

/** A bearer token, or a function that returns one for each call. */
export type Token = string | (() => string | Promise<string>);

/**
 * Wraps `inner` to add `token` and request ids, and to convert errors to InterlockError. Unary calls are
 * retried, which is safe because every mutating call carries a request id or is idempotent.
 */
export function wrapTransport(inner: Transport, token: Token, retryTimeoutMs: number): Transport {
  return {
    async unary(method, signal, timeoutMs, header, input, contextValues) {
      const request = withRequestId(method.input, input);
      const retry = new RetryState(retryTimeoutMs, signal);
      for (;;) {
        const headers = await buildAuthHeaders(header, token);
        try {
          return await inner.unary(method, signal, timeoutMs, headers, request, contextValues);
        } catch (error) {
          await retry.waitBeforeRetry(toInterlockError(error, signal));
        }
      }
    },

    async stream(method, signal, timeoutMs, header, input, contextValues) {
      const headers = await buildAuthHeaders(header, token);
      try {
        const response = await inner.stream(method, signal, timeoutMs, headers, input, contextValues);
        return { ...response, message: convertStreamErrors(response.message, signal) };
      } catch (error) {
        throw toInterlockError(error, signal);
      }
    },
  };
}

/** Returns `token` for an HTTPS or loopback URL. Otherwise returns a provider that fails every call. */
export function requireTlsOrLoopback({ protocol, hostname }: URL, token: Token): Token {
  // Match `hostname` literally: the DNS result for any other name can change.
  if (protocol === "https:" || /^(localhost|127(\.\d+){3}|\[::1\])$/.test(hostname)) return token;
  return () => {
    const message = `${hostname} is not a loopback address, so it needs TLS. Use an https:// URL.`;
    throw new InterlockError("INVALID_REQUEST", message);
  };
}

/**
 * Yields the messages of `openStream`, and aborts the call on exit, because Connect leaves it open when the
 * consumer stops iterating. Throws UNAVAILABLE after `idleTimeoutMs` without a message.
 */
export async function* readStream<T>(
  openStream: (signal: AbortSignal) => AsyncIterable<T>,
  signal?: AbortSignal,
  idleTimeoutMs?: number,
): AsyncGenerator<T, void> {
  const controller = new AbortController();
  const abort = () => controller.abort();
  const startIdleTimer = () => (idleTimeoutMs ? setTimeout(abort, idleTimeoutMs) : undefined);
  let timer = startIdleTimer();
  if (signal?.aborted) abort();
  signal?.addEventListener("abort", abort);
  try {
    for await (const message of openStream(controller.signal)) {
      clearTimeout(timer); // Time spent in the consumer does not count as idle.
      yield message;
      timer = startIdleTimer();
    }
  } catch (error) {
    const timedOut = controller.signal.aborted && !signal?.aborted;
    throw timedOut ? new InterlockError("UNAVAILABLE", "The server stopped responding.") : error;
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", abort);
    abort();
  }
}

async function* convertStreamErrors<T>(messages: AsyncIterable<T>, signal?: AbortSignal): AsyncGenerator<T> {
  try {
    yield* messages;
  } catch (error) {
    throw toInterlockError(error, signal);
  }
}

async function buildAuthHeaders(baseHeaders: HeadersInit | undefined, token: Token): Promise<Headers> {
  const bearer = (typeof token === "string" ? token : await token()).trim();
  // Checked here because the error of `Headers` would quote the token.
  if (/[^!-~]/.test(bearer)) throw new InterlockError("UNAUTHENTICATED", "The token is malformed.");
  const headers = new Headers(baseHeaders);
  if (bearer) headers.set("authorization", `Bearer ${bearer}`);
  return headers;
}

function withRequestId<I extends DescMessage>(schema: I, input: MessageInitShape<I>): MessageInitShape<I> {
  if (!("requestId" in schema.field) || (input as { requestId?: string }).requestId) return input;
  // `randomUUID` is available only in a secure context.
  const random = crypto.getRandomValues(new Uint32Array(4));
  return { ...input, requestId: Array.from(random, (part) => part.toString(16).padStart(8, "0")).join("") };
}
