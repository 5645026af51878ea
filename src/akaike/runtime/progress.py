"""A progress bar that is displayed only after `_DELAY_SECONDS` have elapsed."""

import sys
import time
from typing import Self

lazy from rich import console, progress

_DELAY_SECONDS = 1.0


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """Reports the completed fraction of a job on standard error."""

    def __init__(self, title: str, enabled: bool | None) -> None:
        self._title = title
        self._enabled = _is_interactive() if enabled is None else enabled
        self._start_time = time.monotonic()
        self._bar: progress.Progress | None = None

    def __enter__(self) -> Self:
        return self

    @property
    def is_visible(self) -> bool:
        return self._enabled and time.monotonic() - self._start_time >= _DELAY_SECONDS

    def update(self, fraction: float, detail: str = "") -> None:
        if not self.is_visible:
            return
        if self._bar is None:
            self._bar = _start_bar(self._title)
        self._bar.update(self._bar.task_ids[0], completed=fraction, detail=detail)

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()


def _start_bar(title: str) -> progress.Progress:
    error_console = console.Console(stderr=True)
    bar = progress.Progress(
        progress.TextColumn(title, markup=False),
        progress.BarColumn(bar_width=24),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[detail]}", markup=False),
        console=error_console,
        transient=error_console.is_terminal or error_console.is_jupyter,
        redirect_stdout=False,
    )
    bar.add_task(title, total=1.0, detail="")
    bar.start()
    return bar
