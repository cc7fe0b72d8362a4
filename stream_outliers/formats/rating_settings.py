"""The `[input.ratings]` table of the settings: which fields hold the parts of a rating."""

import re
from collections.abc import Iterable

from stream_outliers.features.settings import Table

# In order of preference, compared without case, spaces or punctuation.
USUAL_NAMES = {
    "user": ("user", "userid", "reviewerid", "customerid", "accountid", "reviewer", "account", "rater", "username"),
    "item": ("item", "itemid", "movieid", "productid", "asin", "businessid", "bookid", "product", "movie"),
    "rating": ("rating", "stars", "score", "overall", "vote", "value"),
    "time": ("timestamp", "time", "ts", "datetime", "date", "unixreviewtime", "createdat"),
    "action": ("withdrawn", "deleted", "action", "event"),
}


class RatingFields(Table, frozen=True, kw_only=True):
    """None finds a field by its usual names, and "" means that there is none."""

    user: str | None = None
    item: str | None = None
    rating: str | None = None
    action: str | None = None
    withdrawals: tuple[str, ...] = (
        *("true", "1", "yes", "delete", "deleted", "remove", "removed", "withdraw", "withdrawn", "unlike", "unrate"),
    )

    def __post_init__(self) -> None:
        if "" in (self.user, self.item):
            raise ValueError("a rating needs a user and an item")


def find_field(role: str, given: str | None, names: Iterable[str]) -> str | None:
    """The one among `names` that plays this role."""
    names = list(names)
    if given == "" or given in names:
        return given or None
    bare = {_bare(name): name for name in reversed(names)}
    return next((bare[name] for name in ([_bare(given)] if given else USUAL_NAMES[role]) if name in bare), None)


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
