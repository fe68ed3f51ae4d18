"""`--probe`: tries each camera once, and estimates whether this machine can hold them all."""

from concurrent.futures import ThreadPoolExecutor

from rich.console import Console
from rich.progress import track
from rich.table import Table

from monitor.config import Config
from monitor.ingest.logins import Logins
from monitor.ingest.rtsp import configure_opencv
from monitor.probe.load import Load, estimate
from monitor.probe.visit import Visit, visit

AT_ONCE = 16
COMFORTABLE_SHARE = 0.8
SUBSTREAM_PIXELS = 1024 * 576


def report(config: Config) -> bool:
    """Print the findings, and say whether every camera gave pictures."""
    configure_opencv()
    logins, names = Logins(), list(config.cameras)
    progress, console = Console(stderr=True), Console(markup=False, emoji=False, highlight=False)
    with ThreadPoolExecutor(AT_ONCE) as pool:
        results = pool.map(
            lambda camera: visit(camera.source, camera.ignore, logins), config.cameras.values()
        )
        shown = track(
            results,
            "Trying the cameras",
            len(names),
            console=progress,
            transient=True,
            disable=not progress.is_terminal,
        )
        visits = dict(zip(names, shown, strict=True))
    console.print(_table(visits))
    for name, each in visits.items():
        if each.status.is_offline or not each.segments:
            console.print(f"{name}: {each.status}: {each.status.advice}", soft_wrap=True)
    if working := [each for each in visits.values() if each.segments]:
        console.print(_verdict(estimate(config, working, len(visits)), visits), soft_wrap=True)
    return all(each.segments and not each.status.is_offline for each in visits.values())


def _table(visits: dict[str, Visit]) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in ("camera", "result", "codec", "size", "frames/s", "keyframe every"):
        table.add_column(heading, overflow="fold")
    for name, each in visits.items():
        if not each.segments:
            table.add_row(name, each.status)
            continue
        gap = f"{each.keyframe_gap:.1f} s" if each.keyframe_gap else f"over {each.seconds:.0f} s"
        result = each.status if each.status.is_offline else "ok"
        size = f"{each.width}x{each.height}"
        table.add_row(name, result, each.codec, size, f"{each.rate:.1f}", gap)
    return table


def _verdict(load: Load, visits: dict[str, Visit]) -> str:
    lines = [
        "",
        f"Estimated load of {len(visits)} camera(s) on {load.device}, {load.cores} core(s): "
        f"{load.now:.0%} with the scenes as they are now ({load.decoding:.0%} is decoding), "
        f"{load.worst:.0%} if every picture changed all over.",
    ]
    if load.now <= COMFORTABLE_SHARE:
        lines.append("This machine can hold them.")
        if load.worst > 1:
            lines.append("If many get busy at once it will drop segments, still cameras' first.")
        return "\n".join(lines)
    room = int(len(visits) * COMFORTABLE_SHARE / load.now)
    lines.append(f"This machine cannot hold them all: it has room for about {room} like these.")
    if large := [name for name, v in visits.items() if v.width * v.height > SUBSTREAM_PIXELS]:
        lines.append(f"Use the substreams of {', '.join(large)}: 640x360 is all the model needs.")
    return "\n".join(lines)
