import logging

import numpy as np
from ranks import Ranks, listen, tell


def test_a_minutes_wait_logs_one_warning_that_names_the_late_rank():
    def work(group):
        handler = logging.Handler(logging.WARNING)
        handler.emit = lambda record: tell(record.getMessage())
        logging.getLogger("silvic_net_py").addHandler(handler)
        if group.rank == 2:
            listen()
        return group.allreduce(np.ones(1))[0]

    with Ranks(work, 3, timeout=3600, deadline=150) as ranks:
        for message in ranks.hear_all(but=2):
            assert "rank 2" in message
            assert "has not started call 1" in message
        assert not ranks.pipes[0].poll(1), "a second warning"
        ranks.say(2)
        assert ranks.values() == [3] * 3
