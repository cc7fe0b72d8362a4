"""Follows rings from one review to the next, so that each is reported when it appears, has grown, or is gone."""

from dataclasses import dataclass

import msgspec

from stream_outliers.raters.profiles import Names
from stream_outliers.raters.rings import Ring, Target

_GROWTH = 1.5


class Case(msgspec.Struct):
    """A ring as last found. `row` is that of the verdict at which it was reported, with `reported` accounts."""

    accounts: list[str]
    targets: list[Target]
    strength: float
    row: int = 0
    time: float = 0.0
    reported: int = 0


@dataclass
class Turn:
    """A case opens, or closes for a reason, at the verdict `row`."""

    case: Case
    reason: str | None = None
    row: int = 0


def follow(cases: list[Case], rings: list[Ring], users: Names) -> tuple[list[Case], list[Turn]]:
    """The cases that are open now, and what changed. A ring goes on with the case that holds most of its accounts."""
    left, now, turns = dict(enumerate(cases)), [], []
    home = {account: number for number, case in left.items() for account in case.accounts}
    for ring in rings:
        case = Case(users.only(ring.accounts).names, ring.targets, ring.strength, reported=len(ring.accounts))
        homes = [home[account] for account in case.accounts if home.get(account) in left]
        before = left.pop(max(set(homes), key=homes.count)) if homes else None
        if before and len(case.accounts) < _GROWTH * before.reported and _aims(before) & _aims(case):
            case.row, case.time, case.reported = before.row, before.time, before.reported
        else:
            turns += [Turn(before, "superseded"), Turn(case)] if before else [Turn(case)]
        now.append(case)
    return now, [*(Turn(case, "dissolved") for case in left.values()), *turns]


def by_account(cases: list[Case]) -> dict[str, Case]:
    return {account: case for case in cases for account in case.accounts}


def _aims(case: Case) -> set[tuple[str, str]]:
    return {(target.item, target.direction) for target in case.targets}
