"""A progress bar on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(show: bool | None) -> Iterator[Callable[[str, float | None], None]]:
    """Gives a function to call with a stage and the share of it that is done, if known.

    By default the bar shows in a terminal, and is erased at the end.
    """
    if not (bool(sys.stderr and sys.stderr.isatty()) if show is None else show):
        yield lambda stage, done: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=console, transient=show is None, redirect_stdout=False) as bar:
        task = bar.add_task("Starting", total=None)

        def report(stage: str, done: float | None) -> None:
            bar.tasks[0].total = None if done is None else 1
            bar.update(task, description=stage, completed=done or 0)

        yield report
        report("Done", 1)
