export { Client, type ClientOptions, isFinal } from "./client.js";
export { InterlockError, type ReasonName } from "./errors.js";
export * from "./gen/index.js";
export * as proposals from "./proposals.js";
export type { ConnectionState, Update, WatchOptions } from "./watch.js";
