import pytest

from tests.pipeline.logs import run, settings


def refused(values, cuts=(), **tables):
    return [reject.offset for reject in run(settings(**tables), values, cuts, restart=True).output.rejects]


def test_a_model_keeps_to_one_shape():
    assert refused([b"[1,2]"] * 8 + [b"[1]"] * 20 + [b'{"a":1}', b"[3,4]"]) == list(range(8, 29))


@pytest.mark.parametrize("cuts", [(), range(20), [5]])
@pytest.mark.parametrize("stray", [b"[1]", b'{"test":1}'])
def test_a_stray_first_message_is_outvoted(stray, cuts):
    assert refused([stray] + [b"[1,2]"] * 19, cuts) == list(range(1, 9))


def test_stated_dimensions_need_no_vote():
    assert refused([b"[1]"] + [b"[1,2]"] * 19, input={"dimensions": 2}) == [0]
