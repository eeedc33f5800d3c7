import logging
import time

import numpy as np
from ranks import Ranks, listen, tell

from silvic_net_py import _native

DELAY = 0.3


def test_a_minutes_wait_logs_one_warning_that_names_the_late_rank():
    def work(rank, join):
        assert _native.core.bridge_SwapWarningDelay(int(DELAY * 1e9)) == 60e9
        group, start = join(), time.monotonic()
        handler = logging.Handler(logging.WARNING)
        handler.emit = lambda record: tell((time.monotonic() - start, record.getMessage()))
        logging.getLogger("silvic_net_py").addHandler(handler)
        if rank == 2:
            listen()
        return group.allreduce(np.ones(1))[0]

    with Ranks(work, 3, connect=False) as ranks:
        for after, message in ranks.hear_all(but=2):
            assert after >= DELAY
            assert "rank 2" in message
            assert "has not started call 1" in message
        time.sleep(3 * DELAY)
        ranks.say(2)
        assert ranks.values() == [3] * 3  # a further warning would come in a result's place
