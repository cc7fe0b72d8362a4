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
        rate, peer_rate = (f"{float(f'{each:.3g}'):,.0f}" for each in (self.rate, self.peer_rate))
        return self.interface, rate, self.peer, peer_rate, f"{self.ratio:.2f}", target


HEADINGS = ("Interface", "Rate", "Beside", "Its rate", "Ratio", "Target")


def print_table(rows, headings=HEADINGS):
    """As Markdown, each row as soon as it is measured. A row is anything with `cells`."""
    print("| " + " | ".join(headings) + " |\n" + "|---" * len(headings) + "|")
    for row in rows:
        print("| " + " | ".join(row.cells()) + " |", flush=True)
