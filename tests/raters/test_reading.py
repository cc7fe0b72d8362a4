import json
import math

import pyarrow as pa
import pyarrow.parquet
import pytest

from stream_outliers.cli.settings import connector_file
from stream_outliers.errors import UserError
from stream_outliers.formats.choice import make_decoder
from stream_outliers.formats.files import FileReader
from stream_outliers.formats.sending import file_messages
from stream_outliers.formats.settings import Limits
from stream_outliers.formats.source import open_source
from tests.kafka.harness import cli
from tests.pipeline.logs import messages, settings
from tests.raters.feeds import TARGET, encoded, members, rows

T = 978300760
EXPECTED = [("1", "1193", 4.5, T), ("2", "007", 0.0, T + 1)]
GONE, SAMPLE = -math.inf, connector_file("ratings").with_name("sample.csv.gz")


def reading(**options):
    return settings(input={"format": "ratings", **options}).input


def listed(batches):
    return [
        (row["user"], row["item"], *(None if math.isnan(number) else number for number in (row["rating"], time)))
        for produced in batches
        for run in produced.runs
        for row, time in zip(run.table.to_pylist(), run.times.tolist(), strict=True)
    ]


def read(path, **options):
    with open_source(path) as source:
        return listed(FileReader(reading(**options), Limits()).read(source))


def decode(values, **options):
    return make_decoder(reading(**options), Limits()).decode(messages(values))


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "ratings").write_bytes(text.encode())
        return tmp_path / "ratings"

    return save


@pytest.mark.parametrize(
    "text",
    [
        f"userId,movieId,rating,timestamp\n1,1193,4.5,{T}\n2,007,0,{T + 1}\n",
        f"1.0\t1193.0\t4.5\t{T}\n2\t007\t0\t{T + 1}\n",
        f"1::1193::4.5::{T}\r\n2::007::0::{T + 1}",
        "\ufeffStars;User ID;Note;Product_ID;Date\n4,5;1;ok;1193;31.12.2000 22:12:40\n0; 2 ;;007;31.12.2000 22:12:41\n",
        f'{{"user":1,"item":1193,"rating":4.5,"ts":{T}000}}\n'
        f'{{"asin":"007","reviewerID":"2","overall":0,"time":{T + 1}}}',
    ],
    ids=["ratings.csv", "u.data", "ratings.dat", "spreadsheet", "JSON Lines"],
)
def test_each_layout_is_read_and_sent_as_the_same_ratings(saved, text):
    assert read(saved(text)) == EXPECTED
    assert listed(map(decode, file_messages(saved(text), reading()))) == EXPECTED


def test_parquet(tmp_path):
    table = {"user": [1, 2], "item": ["1193", "007"], "rating": [4.5, 0], "time": pa.array([T, T + 1], "timestamp[s]")}
    pyarrow.parquet.write_table(pa.table(table), tmp_path / "ratings")
    assert read(tmp_path / "ratings") == EXPECTED


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("user,item\na,x\nb,y\n", {}, [("a", "x", None, None), ("b", "y", None, None)]),
        (f"1,2,{T}\n", {}, [("1", "2", None, T)]),
        ("user,item,rating\na,x,3\na,x,\n", {}, [("a", "x", 3, None), ("a", "x", GONE, None)]),
        ("user,item,action\na,x,like\na,x,Unlike\n", {}, [("a", "x", None, None), ("a", "x", GONE, None)]),
        ("user,item,rating\nNA,null,3\nNone,-,4\n", {}, [("NA", "null", 3, None), ("None", "-", 4, None)]),
        ("who,what,how\na,x,3\n", {"user": "who", "item": "what", "rating": "how"}, [("a", "x", 3, None)]),
        (
            "user,item,price,op\na,x,3,d\n",
            {"rating": "", "action": "op", "withdrawals": ["d"]},
            [("a", "x", GONE, None)],
        ),
    ],
)
def test_likes_withdrawals_and_mapped_names(saved, text, options, expected):
    assert read(saved(text), ratings=options) == expected
    sent = file_messages(saved(text), reading(ratings=options))
    assert listed(decode(values, ratings=options) for values in sent) == expected


def test_nested_fields():
    produced = decode(encoded([{"by": {"id": 7}, "item": "x", "rating": 2}]), ratings={"user": "by.id"})
    assert listed([produced]) == [("7", "x", 2, None)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("who,item,rating\na,x,3\n", "no field for the user; name it with input.ratings.user"),
        ("user,item,grade\na,x,3\n", "no field for the rating; name it with input.ratings.rating"),
        ("user,item,rating\na,x,3\nb,y,good\n", "data row 2, column 'rating': 'good' is not a rating"),
        ("user,item,rating\na,x,3\nb,y,inf\n", "'inf' is not a rating"),
        ("user,item,rating\na,x,3\n,y,4\n", "data row 2, column 'user': '' names no user"),
        ("user,item,rating,date\na,x,3,01/02/2024\n", "ambiguous"),
        ("user,item,rating,date\na,x,3,46286.5\n", "day numbers"),
        ("user,item,rating\n", "holds no rows"),
        ("1,2,3,4,5\n6,7,8,9,0\n", "has no header"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(saved, text, message):
    with pytest.raises(UserError, match=message):
        read(saved(text))


def test_a_message_reads_the_same_alone_or_in_a_batch_and_a_bad_one_costs_only_itself():
    good = {"user": 1, "item": "x", "rating": 3, "time": T}
    changes = {
        None: [{}, {"user": "1"}, {"user": 1.0}, {"user": 2**70}, {"rating": "3.5"}, {"rating": 2.5}, {"rating": True}],
        "no_key": [{"user": None}, {"user": [1]}, {"user": 1.5}, {"user": True}, {"item": " "}],
        "not_numeric": [{"rating": "good"}, {"rating": {"a": 1}}, {"rating": 1e300}, {"rating": 10**30}],
        "bad_time": [{"time": "noon"}, {"time": 1e300}, {"time": [1]}],
        "too_large": [{"item": "x" * 2000}],
    }
    cases = [(reason, encoded([good | change])[0]) for reason, own in changes.items() for change in own]
    cases += [("malformed", b"[1]"), ("malformed", b"\xff"), ("malformed", b'{"user":"\xff"}'), ("no_key", b"{}")]
    alone, together = [decode([value]) for _, value in cases], decode([value for _, value in cases])
    assert [(own.rejects[0].reason if own.rejects else None) for own in alone] == [reason for reason, _ in cases]
    assert listed([together]) == listed(alone) and len(listed(alone)) == len(changes[None])
    rejects = sorted(together.rejects, key=lambda reject: reject.offset)
    assert [reject.detail for reject in rejects] == [own.rejects[0].detail for own in alone if own.rejects]


def test_scan_ends_with_the_rings_and_accounts_ranked(tmp_path):
    (tmp_path / "trusted.txt").write_bytes(b"\xef\xbb\xbfring-0\r\n\r\nuser-1\r\n")
    result = cli(None, "scan", "--connector", "ratings", SAMPLE, "--trusted", tmp_path / "trusted.txt")
    rings, accounts = result.stderr.split("targets\n")[1].split("reason\n")
    assert f"11  push {TARGET}: rated 4.2" in rings
    lines = [line.split() for line in accounts.splitlines()]
    scores = [float(line[1]) for line in lines]
    assert scores == sorted(scores, reverse=True) and {line[3] for line in lines[:11]} == members(12) - {"ring-0"}
    assert {json.loads(line)["type"] for line in result.stdout.splitlines()} == {"vector", "episode"}


def test_labels_grade_each_user_once(saved):
    lines = [json.dumps(row | {"bad": row["user"].startswith("ring")}) for row in rows(ring=15)]
    result = cli(None, "scan", "--connector", "ratings", saved("\n".join(lines)), "--label", "bad")
    assert "ROC-AUC 1.000 over 265 scored rows, 15 of them" in result.stderr


@pytest.mark.parametrize(
    ("trusted", "message"),
    [("a\n", "takes 20, and there are 2"), ("a,0\nb,1\n", "one trusted user's id"), ("a\n" * 300_000, "give a sample")],
    ids=["too few users", "labels for a list", "too long a list"],
)
def test_scan_refuses(saved, tmp_path, trusted, message):
    (tmp_path / "trusted").write_text(trusted)
    file = saved("user,item,rating\na,x,1\nb,x,2\n")
    result = cli(None, "scan", "--connector", "ratings", file, "--trusted", tmp_path / "trusted")
    assert result.exit_code != 0 and message in result.stderr
