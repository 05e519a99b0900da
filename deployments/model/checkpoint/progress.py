"""Counts the bytes of a download, for reports to the operator."""

import io
from typing import Any

from tqdm import tqdm

from deployments.contracts.reports import PullProgress


class DownloadMeter:
    """Lets one thread ask how far another thread's download has come.

    huggingface_hub reports progress only to progress bars, so the meter hands the library a class
    of invisible bars (`bar_class`) and reads their counters.
    """

    def __init__(self) -> None:
        byte_bars: list[Any] = []

        class InvisibleBar(tqdm):  # type: ignore[misc]
            """A progress bar that counts, but draws into a buffer that nobody reads."""

            def __init__(self, *arguments: Any, **options: Any) -> None:
                # A disabled bar does not count, so the bar is enabled whatever the library asks.
                options.update(file=io.StringIO(), disable=False)
                super().__init__(*arguments, **options)
                if options.get("unit") == "B":
                    byte_bars.append(self)

        self._byte_bars = byte_bars
        self.bar_class = InvisibleBar

    def restart(self) -> None:
        """Forgets the downloads so far, so that the next download is counted from zero."""
        self._byte_bars.clear()

    def read(self) -> PullProgress:
        """Returns the bytes downloaded so far, and the bytes that are known to be needed."""
        # The library has one bar for bytes received and one for bytes written. Either may lead.
        done = max((int(bar.n or 0) for bar in self._byte_bars), default=0)
        total = max((int(bar.total or 0) for bar in self._byte_bars), default=0)
        return PullProgress(min(done, total), total)
