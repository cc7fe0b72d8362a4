"""One line of the speed table."""

from typing import NamedTuple


class Row(NamedTuple):
    """Rates are rows a CPU-second unless `interface` says otherwise. `target` is the least ratio that is wanted."""

    interface: str
    peer: str
    rate: float
    peer_rate: float
    target: float | None = None

    @property
    def ratio(self):
        return self.rate / self.peer_rate

    def cells(self):
        target = "" if self.target is None else f"{self.target:g}, {'met' if self.ratio >= self.target else 'missed'}"
        return self.interface, f"{self.rate:,.0f}", self.peer, f"{self.peer_rate:,.0f}", f"{self.ratio:.2f}", target


HEADINGS = ("Interface", "Rate", "Beside", "Its rate", "Ratio", "Target")


def print_table(rows, headings=HEADINGS):
    """As Markdown, each row as soon as it is measured. A row is anything with `cells`."""
    print("| " + " | ".join(headings) + " |\n" + "|---" * len(headings) + "|")
    for row in rows:
        print("| " + " | ".join(row.cells()) + " |", flush=True)
