import logging
import time

import numpy as np
from ranks import run


def test_a_minutes_wait_logs_one_warning_that_names_the_late_rank():
    def work(group):
        records = []
        handler = logging.Handler(logging.WARNING)
        handler.emit = records.append
        logging.getLogger("silvic_net_py").addHandler(handler)
        start = time.time()
        time.sleep(63 * (group.rank == 2))
        group.allreduce(np.ones(1))
        return [(record.created - start, record.getMessage()) for record in records]

    *waiters, late = run(work, 3, timeout=120, deadline=120)
    assert late == []
    for ((after, message),) in waiters:
        assert after > 59
        assert "rank 2" in message
        assert "has not started call 1" in message
