import numpy as np
import pytest

from benchmarks.raters import calm, runs
from stream_outliers.pipeline.commands import Command
from stream_outliers.pipeline.pipeline import Pipeline
from tests.pipeline.logs import messages, random_cuts, run
from tests.raters.feeds import TARGET, config, encoded, flagged, mean_rating, members, rows, scanned, standing


@pytest.mark.parametrize("push", [True, False])
def test_a_ring_is_reported_with_its_accounts_target_direction_and_effect(push):
    ratings = rows(ring=15, push=push)
    result = scanned(ratings)
    (ring,) = standing(result)
    accounts, target = set(ring["accounts"]), ring["targets"][0]
    assert members(15) <= accounts <= flagged(result) and len(flagged(result)) <= 18
    assert (target["item"], ring["direction"]) == (TARGET, "push" if push else "bury")
    assert target["rating"] == pytest.approx(mean_rating(ratings, TARGET), abs=1e-3)
    assert target["rating_without"] == pytest.approx(mean_rating(ratings, TARGET, accounts), abs=1e-3)
    ids = [event["id"] for event in result.events()]
    assert len(set(ids)) == len(ids)


def test_the_scale_of_the_ratings_changes_nothing():
    ratings = rows(ring=15)
    stars, points = scanned(ratings), scanned([row | {"rating": 50 * row["rating"] - 150} for row in ratings])
    assert stars.scores() == pytest.approx(points.scores(), rel=1e-3)


def test_one_wild_rating_does_not_hide_a_ring():
    (ring,) = standing(scanned([{"user": "x", "item": "y", "rating": 1e9}, *rows(ring=15)]))
    assert members(15) <= set(ring["accounts"])


def test_a_ring_is_found_among_likes():
    (ring,) = standing(scanned([{"user": row["user"], "item": row["item"]} for row in rows(600, ring=25)]))
    target = ring["targets"][0]
    assert (target["item"], target["rating"]) == (TARGET, None)
    assert len(members(25).intersection(ring["accounts"])) >= 23 and target["ring_ratings"] == len(ring["accounts"])


@pytest.mark.parametrize("copied", [0, 30], ids=["one vote each", "copies of a real profile"])
def test_accounts_that_look_ordinary_one_by_one_are_found_together(copied):
    ratings = rows()
    users = [row["user"] for row in ratings]
    model = next(user for user in users if users.count(user) >= 30)
    profile = [*[row for row in ratings if row["user"] == model][:copied], {"item": TARGET, "rating": 1}]
    (ring,) = standing(scanned([row | {"user": user} for user in sorted(members(20)) for row in profile] + ratings))
    assert members(20) <= set(ring["accounts"]) and len(ring["accounts"]) <= 22
    assert (TARGET, "bury") in [(target["item"], target["direction"]) for target in ring["targets"]]


@pytest.mark.parametrize("second_word", [None, 3], ids=["withdrawn", "changed"])
def test_a_ring_dissolves_when_its_votes_are_taken_back(second_word):
    result = scanned(
        rows(ring=15) + [{"user": user, "item": TARGET, "rating": second_word} for user in sorted(members(15))]
    )
    assert result.events("episode")[-1]["reason"] == "dissolved" and not standing(result)


@pytest.mark.parametrize("tables", [{}, {"limits": {"state_bytes": 230_000}}], ids=["roomy", "forgetting"])
def test_events_depend_on_neither_batches_nor_restarts(tables):
    ratings = rows(ring=15)
    for index in range(0, len(ratings), 40):
        ratings[index] = ratings[index - 25] | {"rating": None if index % 80 else "2"}
    ratings[700], ratings[900] = {"user": 5}, {"item": 7, "user": 8}
    log, settings = encoded(ratings), config(**tables)
    whole = run(settings, log, every_row=True)
    cut = run(settings, log, [*random_cuts(len(log), 40, 0), *range(2990, 3010)], every_row=True)
    assert cut.events() == whole.events() and cut.outline() == whole.outline()
    restarted = run(settings, log, random_cuts(len(log), 12, 1), restart=True)
    assert restarted.events() == [event for event in whole.events() if event.get("outlier", True)]
    assert np.array_equal(restarted.scores(), whole.scores(), equal_nan=True) and len(whole.scores()) > 1000


def test_the_state_keeps_to_its_budget_and_still_finds_the_ring():
    ratings, budget = rows(users=700, ring=20), 310_000
    roomy, tight = scanned(ratings), scanned(ratings, limits={"state_bytes": budget})
    sizes = [len(result.pipeline.export()) for result in (tight, roomy)]
    assert sizes[0] <= budget < sizes[1] and tight.output.counts["forgotten_users"] > 0
    assert members(20) <= set(standing(tight)[0]["accounts"])


def test_looks_at_a_profile_are_a_quarter_apart():
    critic = [{"user": "critic", "item": f"film-{item}", "rating": 3} for item in range(3000)]
    result = run(config(), encoded(rows() + critic), every_row=True)
    assert 28 <= sum(event["key"] == "critic" for event in result.events("vector")) <= 34


def test_the_false_alarm_target_holds_for_users_of_any_length():
    result = runs.run(calm.skewed(4000), rate=0.02)
    users = result.users
    assert 0.01 <= users.flagged.mean() <= 0.04 and not result.opened
    assert users.flagged[users.ratings <= 3].mean() <= 0.04 and users.flagged[users.ratings >= 100].mean() <= 0.05


def test_a_silence_brings_on_the_review_of_a_ring_that_came_last():
    votes = [{"user": user, "item": TARGET, "rating": 5} for user in sorted(members(20))]
    result = run(config(), encoded(rows()[:5100] + votes))
    assert not result.events("episode") and result.pipeline.wants_tick(10) and not result.pipeline.wants_tick(9)
    result.pipeline.pin(Command(action="tick", seconds=10))
    (opening,) = result.add(result.pipeline.settle()).events("episode")
    assert members(20) <= set(opening["details"]["accounts"]) and not result.pipeline.wants_tick(1000)


def test_trusted_users_are_in_no_ring_and_anchor_what_is_normal():
    ratings = rows(users=500)
    # Two in five give top marks to items of their own: too many to stand out.
    rng = np.random.default_rng(0)
    spam = [
        {"user": f"ring-{user}", "item": f"spam-{item}", "rating": 5}
        for user in range(330)
        for item in rng.choice(300, 8, replace=False)
    ]
    ratings = [(ratings + spam)[index] for index in rng.permutation(len(ratings) + len(spam))]
    trusted = [f"user-{user}" for user in range(150)]
    plain, anchored = (
        flagged(scanned(ratings, ratings={"trusted": own}, detector={"false_alarm_rate": 0.01}))
        for own in ([], trusted)
    )
    assert len(anchored & members(330)) > 250 > len(plain & members(330)) and len(anchored - members(330)) <= 10
    (ring,) = standing(scanned(rows(ring=15), ratings={"trusted": ["ring-3"]}))
    assert members(15) - set(ring["accounts"]) == {"ring-3"}


def test_an_accepted_ring_does_not_come_back_and_a_frozen_model_does_not_refit():
    log = encoded(rows(ring=15))
    at = int(0.88 * len(log))
    commands = [Command(action=action, offset=at, sequence=n) for n, action in enumerate(["accept", "freeze"])]
    result = run(config(), log, commands=commands, every_row=True)
    result.add(result.pipeline.finish())
    assert result.events("episode")[-1]["reason"] == "accept"
    assert len({event["model"] for event in result.events("vector") if int(event["id"].split("/")[2]) > at}) == 1


@pytest.mark.parametrize(
    "ratings",
    [
        [{"user": user, "item": "only", "rating": 5} for user in range(700)],
        [{"user": user, "item": user, "rating": user % 5} for user in range(700)],
        [{"user": n % 60, "item": n // 60, "rating": 0} for n in range(1200)],
        [{"user": n % 60, "item": n % 600 // 60, "rating": n % 3 if n < 600 else None} for n in range(2400)],
    ],
    ids=["one item", "no item in common", "all alike", "all withdrawn"],
)
@pytest.mark.filterwarnings("error")
def test_a_feed_with_nothing_to_learn_flags_nobody(ratings):
    result = scanned(ratings)
    assert result.output.counts["ratings"] == len(ratings) and not flagged(result)
    Pipeline.restore(result.pipeline.snapshot(everything=True).parts).feed(messages(encoded(ratings), first=5000))


def test_real_spammers_are_ranked_above_genuine_users(data_dir):
    from benchmarks.raters.spammers import labels_of, trial

    figures = trial(runs.load(data_dir, "amazon-spammers"), labels_of(data_dir), [])
    assert figures["final"] >= 0.85 > figures["mean"] and figures["genuine flagged"] < 0.01
    assert figures["live"] >= 0.85


def test_attackers_who_are_most_of_the_long_profiles_do_not_set_their_norms(data_dir):
    from benchmarks.raters.spammers import ATTACKED, labels_of, trial

    assert trial(runs.load(data_dir, ATTACKED), labels_of(data_dir, ATTACKED), [])["final"] >= 0.95


def test_early_raters_of_new_items_are_not_flagged_while_a_ring_trickles_in(data_dir):
    from benchmarks.raters.injected import trial

    figures = trial(runs.load(data_dir, "movielens-small"), "random", 0.1, push=True, spread=True, seed=0)
    assert figures["genuine flagged"] <= 0.003 and figures["recall"] == figures["named"] == 1


@pytest.mark.parametrize(
    "shuffle", [1, 2], ids=["fans of a little-known film", "an item that makes its raters suspects"]
)
def test_real_raters_are_no_ring(data_dir, shuffle):
    result = runs.run(runs.load(data_dir, "filmtrust").sample(frac=1, random_state=shuffle))
    assert not result.opened and result.users.flagged.mean() <= 0.002


def test_critics_are_not_flagged_for_their_obscure_picks(data_dir):
    users = runs.run(runs.load(data_dir, "filmtrust"), rate=0.05).users
    assert users.flagged[users.ratings >= 100].mean() <= 0.15 and 0.025 <= users.flagged.mean() <= 0.1
