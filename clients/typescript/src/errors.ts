import { Code, ConnectError } from "@connectrpc/connect";
import { ErrorInfoSchema } from "./gen/google/rpc/error_details_pb.js";
import type { Reason } from "./gen/index.js";

/** The name of an error reason, such as "NO_MATCH". */
export type ReasonName = Exclude<keyof typeof Reason, "REASON_UNSPECIFIED">;

/** A failed call. Branch on `reason`, such as "NO_MATCH"; `message` gives the next step. */
export class InterlockError extends Error {
  override readonly name = "InterlockError";

  constructor(
    readonly reason: ReasonName,
    message: string,
    readonly metadata: Readonly<Record<string, string>> = {},
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

const UNAVAILABLE_MESSAGE = "The server can't be reached. Check that `interlock serve` is running.";

// Server errors carry an ErrorInfo. Errors without one come from the network, a proxy or this process.
const TRANSPORT_ERRORS: Partial<Record<Code, [ReasonName, string]>> = {
  [Code.Unknown]: ["UNAVAILABLE", UNAVAILABLE_MESSAGE], // Connect's code for a failed fetch.
  [Code.Unavailable]: ["UNAVAILABLE", UNAVAILABLE_MESSAGE],
  [Code.Aborted]: ["UNAVAILABLE", UNAVAILABLE_MESSAGE],
  [Code.DataLoss]: ["UNAVAILABLE", UNAVAILABLE_MESSAGE],
  [Code.Canceled]: ["CANCELLED", "The call was aborted."],
  [Code.DeadlineExceeded]: ["TIMED_OUT", "The call timed out."],
  [Code.Unauthenticated]: ["UNAUTHENTICATED", "The token was rejected."],
  [Code.PermissionDenied]: ["PERMISSION_DENIED", "This host or origin is not in the server's web_origins."],
  [Code.Unimplemented]: ["NOT_FOUND", "The server has no such public RPC."],
};

/** Converts `cause` to an InterlockError. An abort of `signal` becomes CANCELLED, whatever its reason. */
export function toInterlockError(cause: unknown, signal?: AbortSignal): InterlockError {
  if (cause instanceof InterlockError) return cause;
  const connectError = ConnectError.from(cause);
  const info = connectError.findDetails(ErrorInfoSchema).find(({ domain }) => domain === "interlock");
  if (info) return new InterlockError(info.reason as ReasonName, connectError.rawMessage, info.metadata);
  const [reason, message] = TRANSPORT_ERRORS[signal?.aborted ? Code.Canceled : connectError.code] ?? [
    "INTERNAL",
    connectError.rawMessage,
  ];
  return new InterlockError(reason, message, {}, { cause });
}
