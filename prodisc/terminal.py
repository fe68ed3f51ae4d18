"""What the commands show: figures in words, and progress bars on a terminal's standard error."""

import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.progress import Progress

SECONDS_PER_DAY = 24 * 3600
FEW_EXAMPLES = 40
ROUGH = "With so few examples, these figures are rough."

_LINE_WIDTH = 88
_NAME_WIDTH = 42
_FIGURE_WIDTH = 20


def share(count: int, total: int) -> str:
    return f"{count} of {total} ({count / total:.0%})"


def duration(seconds: float) -> str:
    for unit, length in (("days", SECONDS_PER_DAY), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.3g} {unit}"
    return f"{seconds:.0f} seconds"


def lay_out(method: str, columns: Mapping[str, Mapping[str, str]], remarks: Iterable[str]) -> str:
    """A table with a column for each model, between paragraphs."""
    rows = {"": list(columns)}
    for name in next(iter(columns.values())):
        rows[name] = [figures[name] for figures in columns.values()]
    table = "\n".join(
        f"  {name:{_NAME_WIDTH}}" + "".join(cell.rjust(_FIGURE_WIDTH) for cell in cells)
        for name, cells in rows.items()
    )
    method, *remarks = (textwrap.fill(text, _LINE_WIDTH) for text in (method, *remarks))
    return "\n\n".join([method, table, *remarks])


@contextmanager
def progress_bar(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yields the function that advances the bar."""
    console = Console(stderr=True)
    hidden = not console.is_terminal
    with Progress(console=console, transient=True, disable=hidden, redirect_stdout=False) as bars:
        yield partial(bars.advance, bars.add_task(description, total=total))
