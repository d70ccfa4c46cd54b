"""Monitors that watch from the first event, each with one call to the client's `watch`."""

from concurrent.futures import ThreadPoolExecutor

MONITORS = [f"monitor{number}" for number in range(8)]


class Monitors:
    """Collects the event stream of each of MONITORS in a thread."""

    def __init__(self, connect):
        self.streams = {name: [] for name in MONITORS}
        self._revisions = {name: {} for name in MONITORS}
        threads = ThreadPoolExecutor(len(MONITORS))
        self._futures = [
            threads.submit(self._watch_events, name, connect(name, "monitor", index))
            for index, name in enumerate(MONITORS)
        ]
        threads.shutdown(wait=False)  # They end when their clients are closed.

    def has_received(self, actions):
        """Returns whether every monitor has these revisions of `actions`, or later ones.

        Fails if a watch has ended.
        """
        for watch in self._futures:
            assert not watch.done(), watch.result()
        return all(
            seen.get(action.id, 0) >= action.revision
            for seen in self._revisions.values()
            for action in actions
        )

    def get_streams_to_last_action(self):
        """Returns the streams up to their last action event, since later service events may still be in
        transit.
        """
        return {
            name: events[: 1 + max(index for index, event in enumerate(events) if event.HasField("action"))]
            for name, events in self.streams.items()
        }

    def _watch_events(self, name, client):
        for event in client.watch():
            self.streams[name].append(event)
            self._revisions[name][event.action_id] = event.action.revision
