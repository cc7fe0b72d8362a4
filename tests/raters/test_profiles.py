import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from stream_outliers.raters.profiles import WITHDRAWN, Profiles, Stored

events = st.tuples(st.sampled_from("abcd"), st.sampled_from("vwxyz"), st.sampled_from([0.0, 1.0, -2.5, WITHDRAWN]))


def listed(profiles, rows, row):
    own = slice(*rows.indptr[row : row + 2])
    return [(profiles.items.names[item], value) for item, value in zip(rows.indices[own], rows.data[own], strict=True)]


@given(st.lists(st.tuples(st.lists(events, min_size=1, max_size=8), st.booleans()), max_size=6))
def test_a_profile_is_the_user_s_last_word_on_each_item_in_order(batches):
    profiles, truth = Profiles(Stored()), {}
    for batch, settle in batches:
        logged = profiles.unsettled
        users = profiles.append(pa.table(list(map(list, zip(*batch, strict=True))), ["user", "item", "rating"]))
        rows = profiles.as_of(users, logged + 1 + np.arange(len(users)))
        for row, (user, item, value) in enumerate(batch):
            truth.setdefault(user, {}).pop(item, None)
            truth[user] |= {} if value == WITHDRAWN else {item: value}
            assert listed(profiles, rows, row) == list(truth[user].items())
        if settle:
            profiles.settle()
            profiles = Profiles(profiles.stored())
            for user, own in truth.items():
                assert listed(profiles, profiles.settled, profiles.users.codes[user]) == list(own.items())
