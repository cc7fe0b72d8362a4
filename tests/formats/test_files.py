import bz2
import gzip
import io
import logging
import lzma

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_outliers.errors import UserError
from stream_outliers.formats.files import FileReader
from stream_outliers.formats.source import Source, open_source
from tests.pipeline.logs import settings

CLEAN = "time,host,a,b\n2024-03-13 10:00:00,x,1234.5,-2\n2024-03-13 11:00:00,y,,0.25\n2024-03-14 12:00:00,x,7,3\n"
VALUES = [[1234.5, -2], [np.nan, 0.25], [7, 3]]
TIMES = [1710324000, 1710327600, 1710417600]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
HEADER, ROWS = CLEAN.split("\n", 1)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def read(content, name="f.csv", label=None, **table):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        config = settings(input=table)
        with open_source(folder / name) as source:
            reader = FileReader(config.input, config.limits, label)
            return [run for produced in reader.read(source) for run in produced.runs]

    return read


def assert_clean(runs, names=("a", "b"), times=TIMES):
    assert {run.names for run in runs} == {names}
    np.testing.assert_array_equal(np.vstack([run.values for run in runs]), VALUES)
    np.testing.assert_array_equal(np.concatenate([run.times for run in runs]), times)


SAVED = {
    "clean": CLEAN,
    "excel": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "padded": CLEAN.replace(",", " , "),
    "quoted": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "european": EUROPEAN,
    "sep line": "sep=;\n" + EUROPEAN.replace("1234", "1.234"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "accounts": CLEAN.replace("1234.5", "$1 234.5").replace("-2\n", "(2)\n"),
    "title": "Export, March\nSite:,north\n\n" + CLEAN,
    "padded title": "Export,,,\n,,,\n" + CLEAN + ",,,\n \n\n",
    "comments": "# one, two, three, four\n" + CLEAN + "# end\n",
    "units": f"{HEADER}\n,,kB,ms\n{ROWS}",
    "total": CLEAN + "Total,,1241.5,1.25\n",
    "missing words": CLEAN.replace(",,", ",N/A,"),
    "line break in a cell": CLEAN.replace(",y,", ',"y\nz",'),
    "row numbers": "".join(f"{n},{line}\n" for n, line in zip(["", 0, 1, 5], CLEAN.splitlines(), strict=True)),
    "joined": CLEAN.replace("0.25\n", f"0.25\n{HEADER}\n"),
    "delimiter after each row": HEADER + "\n" + ROWS.replace("\n", ",\n"),
    "day first": CLEAN.replace("2024-03-13", "13/03/2024").replace("2024-03-14", "14/03/2024"),
    "zoned": CLEAN.replace(":00,", ":00Z,").replace("10:00:00Z", "11:00:00+01:00"),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it(read, form):
    assert_clean(read(SAVED[form]))


def test_tables_with_no_header(read):
    assert_clean(read(ROWS), ("2", "3"))
    assert_clean(read("{},1234.5,-2\n{},,0.25\n{},7,3".format(*TIMES)), ("1", "2"))
    assert_clean(read("  1234.5   -2\n nan 0.25\n7 3\n"), ("0", "1"), [np.nan] * 3)
    assert_clean(read("0,1\n1234.5,-2\n,0.25\n7,3\n"), ("0", "1"), [np.nan] * 3)
    assert_clean(read("# a,b\n1234.5,-2\n,0.25\n7,3\n"), times=[np.nan] * 3)


def test_it_says_what_it_left_out(read, caplog):
    with caplog.at_level(logging.INFO, "stream_outliers"):
        read(CLEAN, ignore=["b"])
    assert "1 feature; times from time; left out b (ignored); left out host (text)" in caplog.text


def parquet(columns=None, **options):
    usual = {"when": pa.array(TIMES, pa.timestamp("s")), "host": pa.array(list("xyx")).dictionary_encode()}
    file = io.BytesIO()
    pyarrow.parquet.write_table(
        pa.table(columns or usual | {"a": [1234.5, None, 7], "b": [-2, 0.25, 3]}), file, **options
    )
    return file.getvalue()


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_binary_files(read, pack):
    assert_clean(read(pack(parquet()), "f"))
    for array in (np.array(VALUES), np.asfortranarray(VALUES, ">f4")):
        assert_clean(read(pack(npy(array)), "f"), ("0", "1"), [np.nan] * 3)


def test_a_parquet_file_too_wide_to_open_at_once(read, monkeypatch):
    monkeypatch.setattr("stream_outliers.formats.parquet._OPEN_BYTES", 1)
    assert_clean(read(parquet(row_group_size=2), "f"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no rows"),
        (HEADER, "holds no rows"),
        ("a,b\nx,y\nz,w\n", "no column of numbers"),
        (CLEAN + "2024-03-15,x,1,oops\n", "data row 4, column 'b': 'oops' is not a number"),
        (CLEAN + "soon,x,1,2\n", "data row 4, column 'time': 'soon' is not a time"),
        (CLEAN + "2024-03-15,x,1\n", "line 5: 3 cells where the table has 4"),
        ("day,a\n01/02/2024,1\n02/02/2024,2\n", "ambiguous; give --time-format"),
        ("a\tb\n1,234\t1\n2,500\t2\n", "--decimal"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        (CLEAN.replace("y", "\xe9").encode("latin-1"), "not UTF-8"),
        ('[\n  {"a": 1}\n]', "put one record on each line"),
        (b"PK\x03\x04", "save it as CSV"),
        (gzip.compress(CLEAN.encode())[:-9], "incomplete gzip"),
        (bz2.compress(CLEAN.encode()), "bzcat"),
        (lzma.compress(CLEAN.encode()), "xzcat"),
        (pa.compress(CLEAN.encode(), "zstd", asbytes=True), "zstdcat"),
        (npy(np.ones((3, 2), complex)), "holds complex128"),
        (parquet()[:-9], "incomplete Parquet"),
        (npy(np.ones((3, 2)))[:-9], "incomplete .npy"),
        (npy(np.ones((2, 2, 2))), "a vector in each row"),
        (npy(np.array([{}])), "must hold numbers"),
    ],
    ids=lambda value: repr(value)[-20:],
)
def test_what_cannot_be_read_is_named(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content, "f")


def test_spreadsheet_day_numbers_are_not_taken_for_seconds(read):
    (run,) = read("date,a\n45352,1\n45352.5,2\n")
    assert run.names == ("a",) and np.isnan(run.times).all()


def test_options_settle_what_is_ambiguous(read):
    (run,) = read("day\ta\n01/02/1980\t1,234\n", time_format="%d/%m/%Y", decimal=",")
    assert (run.times.tolist(), run.values.tolist()) == ([318211200], [[1.234]])


def test_labels_and_keys_are_kept_from_the_features(read):
    (run,) = read("k,a,y\n01,1,no\n1,2,TRUE\n2,3,\n", label="y", group_by="k")
    assert (run.names, run.keys.to_pylist()) == (("a",), ["01", "1", "2"])
    np.testing.assert_array_equal(run.labels, [0, 1, np.nan])
    with pytest.raises(UserError, match="did you mean 'Label'"):
        read("a,Label\n1,0\n", label="label")


def test_later_blocks_are_read_like_the_first(read, monkeypatch):
    monkeypatch.setattr(Source.blocks, "__defaults__", (50,))
    lines = [f'{row},"two\r\nlines",{"" if row < 400 else row},{"" if row < 500 else "late"}\r\n' for row in range(600)]
    runs = read("a,text,b,note\r\n" + "".join(lines))
    assert len(runs) > 50 and runs[-1].names == ("a", "b")
    assert np.concatenate([run.values[:, 0] for run in runs]).tolist() == list(range(600))
    assert np.concatenate([run.offsets for run in runs]).tolist() == list(range(600))
    assert runs[-1].values[-1].tolist() == [599, 599]


@pytest.mark.parametrize("header", ["a,b", "0,1"])
def test_surprises_after_many_blocks_of_plain_numbers(read, monkeypatch, header):
    monkeypatch.setattr(Source.blocks, "__defaults__", (50,))
    plain = "7,0.5\n" * 300
    runs = read(f'{header}\n{plain}{header}\n{plain}NA, 2\n,\n{plain}"1,200",(3)\n{plain}')
    rows = [[7, 0.5]] * 300
    expected = [*rows, *rows, [np.nan, 2], *rows, [1200, -3], *rows]
    np.testing.assert_array_equal(np.vstack([run.values for run in runs]), expected)
    for line, words in [("7,oops", "data row 601, column .*'oops' is not a number"), ("1,2,3", "line 602: 3 cells")]:
        with pytest.raises(UserError, match=words):
            read(f"{header}\n{plain * 2}{line}\n{plain}")


@pytest.mark.parametrize("sample", [CLEAN.encode(), EUROPEAN.encode(), parquet(), npy(np.array(VALUES))], ids=len)
@given(share=st.floats(0, 1), cut=st.integers(0, 9), junk=st.binary(max_size=4) | st.sampled_from([b'"', b"\n", b","]))
def test_a_damaged_file_is_read_or_cleanly_refused(read, sample, share, cut, junk):
    start = int(share * len(sample))
    try:
        runs = read(sample[:start] + junk + sample[start + cut :])
    except UserError as error:
        assert "f.csv" in str(error)
    else:
        assert all(len(run.values) == len(run) for run in runs)


@pytest.mark.parametrize("rows", [[60], [60, 80], [99]])
def test_an_open_quote_never_swallows_the_rows_below_it(read, rows):
    notes = ['"open' if row in rows else "plain" for row in range(100)]
    with pytest.raises(UserError, match=f"line {rows[0] + 2}: a quote is never closed"):
        read("a,note\n" + "".join(f"{row},{note}\n" for row, note in enumerate(notes)) + "7,last")


def test_quotes_that_are_only_text(read):
    (run,) = read('a,note\n1,5" disk\n\n2,"two\n3,""lines"""\n4,"so" it is\n')
    assert run.values.tolist() == [[1], [2], [4]]


@pytest.mark.parametrize("clock", [("10:00", "11:00", "12:00"), ("10:00:00 AM", "11:00:00.0 am", "12:00 PM")])
def test_a_date_and_a_time_of_day_in_two_columns(read, clock):
    text = "Date;Time;a;b\n13/03/2024;{};1234.5;-2\n13/03/2024;{};;0.25\n14/03/2024;{};7;3\n"
    assert_clean(read(text.format(*clock)))
    with pytest.raises(UserError, match="data row 3, column 'Time': 'noon' is not a time of day"):
        read(text.format(*clock[:2], "noon"))


def test_rising_ids_and_epoch_times_are_not_features(read):
    assert_clean(read("id,a,b,created_at\n4,1234.5,-2,{}\n9,,0.25,{}\n11,7,3,{}\n".format(*TIMES)))
    (run,) = read("id,bytes,cpu_time\n4,{},1\n3,{},2\n11,{},3\n".format(*TIMES))
    assert run.names == ("id", "bytes", "cpu_time")


def test_options_that_do_not_fit_the_file_are_named(read):
    with pytest.raises(UserError, match="'2024-03-13 10:00:00' in 'time' is not of the form %d/%m/%Y"):
        read(CLEAN, time_format="%d/%m/%Y")
    with pytest.raises(UserError, match="no field 'tmie'"):
        read('{"time": 1, "a": 2}\n', "f.jsonl", time_field="tmie")


def test_likely_mistakes_get_a_warning(read, caplog):
    with caplog.at_level(logging.WARNING, "stream_outliers"):
        read(CLEAN)
        read("a,label\n1,0\n", label="label")
        assert not caplog.text
        read("time,a,label\n" + "".join(reversed(ROWS.replace("x,", "").replace("y,", "").splitlines(True))))
    assert "'label' is read as a feature" in caplog.text and "from newest to oldest" in caplog.text


def test_parquet_columns_of_every_numeric_type_keep_their_values(read):
    columns = {"i": pa.array([2**24 + 1, None], "int32"), "f": pa.array([0.5, None], "float32"), "b": [True, None]}
    (run,) = read(parquet(columns), "f")
    np.testing.assert_array_equal(run.values, [[2**24 + 1, 0.5, 1], [np.nan] * 3])


@pytest.mark.parametrize("kind", [pa.list_(pa.float32()), pa.large_list(pa.float64()), pa.list_(pa.float64(), 2)])
def test_a_parquet_column_of_vectors(read, kind):
    vectors = pa.array([[1234.5, -2], [None, 0.25], [7, 3]], kind)
    file = parquet({"ts": TIMES, "v": vectors, "ragged": [[1.0], [], []], "other": vectors})
    assert_clean(read(file, "f", ignore=["other"]), ("v[0]", "v[1]"))


def test_a_parquet_vector_may_be_missing_but_not_of_another_length(read, monkeypatch):
    monkeypatch.setattr("stream_outliers.formats.parquet._BLOCK_CELLS", 1)
    (run,) = read(parquet({"v": [[1.0, 2.0], None, [3.0, 4.0]]}), "f")
    np.testing.assert_array_equal(run.values, [[1, 2], [np.nan] * 2, [3, 4]])
    with pytest.raises(UserError, match="data row 301, column 'v': 1 numbers, where the rows above have 2"):
        read(parquet({"v": [[1.0, 2.0]] * 300 + [[1.0]]}), "f")
