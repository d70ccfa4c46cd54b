import type { DescService } from "@bufbuild/protobuf";
import { type Client as Stub, createClient, type Transport } from "@connectrpc/connect";
import { createConnectTransport } from "@connectrpc/connect-web";
import {
  type Action,
  ActionState,
  DeliveryService,
  type Event,
  FileMutationService,
  GuardedActionService,
  ObservationService,
  type Output,
  RegistryService,
  WorkflowService,
} from "./gen/index.js";
import { RetryState } from "./retry.js";
import { readStream, requireTlsOrLoopback, type Token, wrapTransport } from "./transport.js";
import { streamUpdates, type Update, type WatchOptions } from "./watch.js";

/** Connection settings for `Client`. */
export interface ClientOptions {
  /** The server's address, https off loopback. Default: the page's origin, or http://127.0.0.1:7434. */
  url?: string;
  /** A bearer token, or a function that returns one for each call. */
  token?: Token;
  /** How long a call is retried while the server is unavailable. Default: 5,000. */
  patienceMs?: number;
}

const OPEN_STATES = [ActionState.PENDING, ActionState.APPROVED, ActionState.EXECUTING];

/** Whether `action` is in a terminal state, that is, not PENDING, APPROVED or EXECUTING. */
export function isFinal(action: Action): boolean {
  return !OPEN_STATES.includes(action.state);
}

/** Stubs for every public RPC, and streams that resume after a server restart. Calls throw InterlockError. */
export class Client {
  readonly actions: Stub<typeof GuardedActionService>;
  readonly files: Stub<typeof FileMutationService>;
  readonly registry: Stub<typeof RegistryService>;
  readonly deliveries: Stub<typeof DeliveryService>;
  readonly workflows: Stub<typeof WorkflowService>;
  readonly #transport: Transport;
  readonly #retryTimeoutMs: number;

  constructor({ url, token = "", patienceMs = 5000 }: ClientOptions = {}) {
    const baseUrl = url?.trim() || (globalThis.location?.origin ?? "http://127.0.0.1:7434");
    if (!/^https?:\/\/./i.test(baseUrl)) {
      throw new TypeError("The url must be the server's HTTP address, such as http://127.0.0.1:7434.");
    }
    const connectTransport = createConnectTransport({ baseUrl, useBinaryFormat: true });
    this.#transport = wrapTransport(
      connectTransport,
      requireTlsOrLoopback(new URL(baseUrl), token),
      patienceMs,
    );
    this.#retryTimeoutMs = patienceMs;
    this.actions = this.service(GuardedActionService);
    this.files = this.service(FileMutationService);
    this.registry = this.service(RegistryService);
    this.deliveries = this.service(DeliveryService);
    this.workflows = this.service(WorkflowService);
  }

  /** Creates a stub for any generated `service`, with this client's token and retries. */
  service<T extends DescService>(service: T): Stub<T> {
    return createClient(service, this.#transport);
  }

  /** Yields every event once and in order, across reconnects. Throws HISTORY_GONE if events were lost. */
  async *watch(options: WatchOptions = {}): AsyncGenerator<Event, void> {
    for await (const update of this.#watchUpdates(options, false)) {
      if (update.type !== "connection") yield* update.events;
    }
  }

  /**
   * Like `watch`, for a user interface: yields batches, complete snapshots and connection state changes. With
   * `options.snapshot`, HISTORY_GONE yields a new snapshot instead of throwing.
   */
  updates(options: WatchOptions = {}): AsyncGenerator<Update, void> {
    return this.#watchUpdates(options, options.snapshot ?? false);
  }

  /** Returns action `id` once it is final. If it is superseded, waits for its replacement instead. */
  async wait(id: string, { signal }: { signal?: AbortSignal } = {}): Promise<Action> {
    let retry = new RetryState(0, signal);
    for (let seconds = 0n; ; seconds = 50n) {
      try {
        const action = (await this.actions.wait({ id, timeout: { seconds } }, { signal })).action!;
        if (isFinal(action) && !action.supersededBy) return action;
        id = action.supersededBy || action.id;
        retry = new RetryState(Infinity, signal);
      } catch (error) {
        await retry.waitBeforeRetry(error);
      }
    }
  }

  /**
   * Yields the output of action `id` in chunks, until it is final. A gap in `offset` marks discarded bytes.
   */
  async *output(
    id: string,
    { follow = true, signal }: { follow?: boolean; signal?: AbortSignal } = {},
  ): AsyncGenerator<Output, void> {
    let offset = 0n;
    let retry = new RetryState(this.#retryTimeoutMs, signal);
    const openStream = (signal: AbortSignal) => this.actions.readOutput({ id, offset, follow }, { signal });
    for (;;) {
      try {
        for await (const { output } of readStream(openStream, signal)) {
          if (!output) continue;
          retry = new RetryState(this.#retryTimeoutMs, signal);
          if (!output.progress) offset = output.offset + BigInt(output.data.length);
          yield output;
        }
        return;
      } catch (error) {
        await retry.waitBeforeRetry(error);
      }
    }
  }

  #watchUpdates(options: WatchOptions, resnapshot: boolean): AsyncGenerator<Update, void> {
    const patienceMs = options.patienceMs ?? this.#retryTimeoutMs;
    return streamUpdates(this.service(ObservationService), { ...options, patienceMs, resnapshot });
  }
}
