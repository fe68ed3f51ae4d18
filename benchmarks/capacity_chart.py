"""python -m benchmarks.capacity_chart draws docs/images/capacity.png from the benchmarks page."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
COLOURS = {"prodisc": "#1f6feb", "openvino": "#8b949e", "open_clip": "#d0d7de"}
_ROW = re.compile(r"^\| (\w+, \d+p) \| (\w+)[:\w]* \| (\d+) \|", re.MULTILINE)
_BAR = 0.27


def main() -> None:
    """One panel for each section that holds a table of `benchmarks.capacity`."""
    page = (DOCS / "development/benchmarks.md").read_text()
    sections = re.split(r"^#+ ", page, flags=re.MULTILINE)
    tables = {each.partition("\n")[0]: rows for each in sections if (rows := _ROW.findall(each))}
    cases = list(dict.fromkeys(case for rows in tables.values() for case, _, _ in rows))
    figure = Figure((9, 3.6), layout="constrained")
    panels = figure.subplots(1, len(tables), sharex=True, sharey=True, squeeze=False)[0]
    for panel, (title, rows) in zip(panels, tables.items(), strict=True):
        for order, (system, colour) in enumerate(COLOURS.items()):
            own = [(cases.index(case), int(count)) for case, name, count in rows if name == system]
            if not own:
                continue
            places = [place + (order - 1) * _BAR for place, _ in own]
            bars = panel.barh(places, [count for _, count in own], _BAR, color=colour, label=system)
            panel.bar_label(bars, padding=3)
        panel.set(title=title, xlabel="cameras", yticks=range(len(cases)), yticklabels=cases)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    figure.savefig(DOCS / "images/capacity.png", dpi=110)


if __name__ == "__main__":
    main()
