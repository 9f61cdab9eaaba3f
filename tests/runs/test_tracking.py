import time
from contextlib import closing

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ncenet.runs.tracking import EventLog


def test_a_log_that_resumes_within_a_second_replaces_the_lost_steps(tmp_path, monkeypatch):
    time.sleep(1 - time.time() % 1)
    for host, first, value in (("z", 1, 0), ("a", 3, 1)):  # Within one second, the host decides the files' order.
        monkeypatch.setattr("socket.gethostname", lambda host=host: host)
        with closing(EventLog(tmp_path, purge_from=first)) as events:
            events.scalars({step: {"loss": value} for step in range(first, first + 3)})
    logged = EventAccumulator(str(tmp_path)).Reload().Scalars("loss")
    assert [(event.step, event.value) for event in logged] == [(1, 0), (2, 0), (3, 1), (4, 1), (5, 1)]
