"""A short run of `benchmarks.faults`."""

from benchmarks.faults import Mischief, run_faults
from tests.kafka.harness import changed


def test_no_alert_is_lost_or_invented(broker, kafka):
    faults = [
        Mischief.kill,
        Mischief.command,
        Mischief.freeze,
        Mischief.leave_and_join,
        Mischief.restart_broker,
        Mischief.kill,
    ]
    result = run_faults([broker], changed(kafka, rekey=True, checkpoint_seconds=1.5, session_seconds=2), faults)
    assert (result["lost"], result["invented"], result["altered"]) == ([], [], [])
    assert result["vectors"] == result["messages"] and result["exit_codes"] == [0, 0, 0]
    assert result["events"] > 10 and result["compacted_records"] > 0
