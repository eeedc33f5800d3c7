"""A cluster and a training job on a simulated clock, for the regrouping core to steer."""

import collections
import dataclasses
import heapq
import itertools
import math
import random

from silvic_net_py import PeerLostError, RendezvousError
from silvic_net_py._checkpoint import Inventory, Wish, plan
from silvic_net_py.ray import _events as ev
from silvic_net_py.ray._budget import Budget
from silvic_net_py.ray._crew import Limits
from silvic_net_py.ray._regrouping import Regrouping

STEPS, HEARTBEAT, TIMEOUT, CONNECT_TIMEOUT = 30, 3, 200, 100


@dataclasses.dataclass(eq=False)
class Process:
    number: int
    node: str
    is_alive: bool = True
    is_frozen: bool = False
    is_inside: bool = False  # the user's function
    sticks: bool = False  # it will not come out after a failure
    held: dict = dataclasses.field(default_factory=dict)
    unsent: list = dataclasses.field(default_factory=list)  # while it is frozen

    def standing(self, saw_die=None):
        return ev.Standing(Inventory(dict(self.held)), saw_die)


class Cluster:
    """`faults` has, for a moment of the job, the functions to call at its next occurrences."""

    def __init__(self, seed, least, most, *, differs, max_failures=math.inf, faults=()):
        self.dice, self.differs, self.now = random.Random(seed), differs, 0.0
        self.faults = {moment: list(each) for moment, each in dict(faults).items()}
        self.nodes, self.draining, self.has_room = ["a", "b", "c"], {}, True
        self.processes, self.group, self.places = {}, [], None
        self.turn, self.wish, self.is_calling = 0, Wish.STAY, False  # a new turn ends the group
        self.begun, self.sizes, self.log, self.ended = [], [], [], []
        self.was_state_lost = False
        self._formings = collections.Counter()  # by worker; a new one drops its earlier news
        self._queue, self._order = [], itertools.count()
        self.budget = Budget(max_failures, lambda node: node in self.nodes)
        limits = Limits(least, most, TIMEOUT, CONNECT_TIMEOUT, HEARTBEAT)
        self._core, self._most = Regrouping(limits, self.budget, 0.0), most

    def run(self):
        """Returns the step that ends the job."""
        self._outcome = None
        self._tick()
        while not self._outcome:
            self.now, _, action = heapq.heappop(self._queue)
            assert self.now < 5 * TIMEOUT, "the job hangs"
            action()
        return self._outcome

    def after(self, seconds, action):
        heapq.heappush(self._queue, (self.now + seconds, next(self._order), action))

    def soon(self, action):
        """Calls an action in a moment, unless the group has ended by then."""
        turn = self.turn
        self.after(self.dice.uniform(0.01, 0.3), lambda: turn == self.turn and action())

    def tell(self, event):
        if not self._outcome:
            for step in self._core.on(event, self.now):
                getattr(self, f"_do_{type(step).__name__.lower()}")(step)

    def say(self, process, make_event):
        """A process sends the driver an event, if it can or once it can."""

        def arrive():
            if process.is_frozen:
                process.unsent.append(arrive)
            elif process.is_alive and forming == self._formings[process.number]:
                self.tell(make_event())

        forming = self._formings[process.number]
        self.after(self.dice.uniform(0, 0.05), arrive)

    def living(self):
        return [each for each in self.processes.values() if each.is_alive]

    def newest(self, processes):
        return plan.newest(Inventory(each.held) for each in processes).get("default")

    def _tick(self):
        self.after(0.5, self._tick)
        left = {node: end - self.now for node, end in self.draining.items() if node in self.nodes}
        self.tell(ev.Surveyed(self._most, left))

    def _reach(self, moment, process):
        if self.faults.get(moment):
            self.faults[moment].pop(0)(self, process)

    def kill(self, process, news_after=None):
        if not process.is_alive:
            return
        before, process.is_alive = self.newest(self.living()), False
        self.was_state_lost |= before != self.newest(self.living())
        delay = self.dice.choice([0.01, 0.1, 1]) if news_after is None else news_after
        self.after(delay, lambda: self.tell(ev.Lost(process.number)))
        self._fail_group_of(process, 0)

    def kill_node(self, node):
        if node in self.nodes:
            self.nodes[self.nodes.index(node)] = f"new {next(self._order)}"
            for each in self.living():
                if each.node == node:
                    self.kill(each, news_after=self.dice.uniform(0.1, 8))

    def freeze(self, process, seconds=math.inf):
        def thaw():
            process.is_frozen = False
            self.say(process, lambda: ev.Thawed(process.number))
            for each in process.unsent:
                self.after(0, each)

        process.is_frozen = True
        noticed = HEARTBEAT * self.dice.uniform(1, 2)
        self.after(noticed, lambda: process.is_frozen and self.tell(ev.Frozen(process.number)))
        self.after(seconds, thaw)
        self._fail_group_of(process, HEARTBEAT)

    def drain(self, node, notice):
        self.draining[node] = self.now + notice
        self.after(notice, lambda: self.kill_node(node))

    def break_link(self, rank=None):
        """Ends the group. The ranks blame `rank`, if one is given."""
        self.turn += 1
        if not self.is_calling:
            self.soon(lambda: self.tell(ev.NotFormed(RendezvousError("a link was reset"))))
            return
        error = PeerLostError("the group has ended", peer=rank)
        for each in self.group:
            if each.is_inside and not each.sticks:
                each.is_inside = False
                self.say(each, lambda e=each: ev.Raised(e.number, e.standing(rank), error, error))

    def _fail_group_of(self, process, delay):
        group = self.group
        if process in group and self.is_calling and process.is_inside:
            rank = group.index(process)
            self.after(delay, lambda: self.group is group and self.break_link(rank))

    def _is_whole(self):
        return all(each.is_alive and not each.is_frozen for each in self.group)

    def _do_start(self, step):
        def place():
            if step.worker in self.ended:
                return
            usable = [node for node in self.nodes if node not in self.draining]
            if not (self.has_room and usable):
                self.after(1, place)
                return
            load = collections.Counter(each.node for each in self.living())
            node = min(usable, key=load.__getitem__)
            process = self.processes[step.worker] = Process(step.worker, node)
            self.tell(ev.Placed(step.worker, node))
            self._reach("starting", process)
            self.soon_or_late(lambda: self.say(process, lambda: ev.Started(step.worker)))

        self.soon_or_late(place)

    def soon_or_late(self, action):
        self.after(self.dice.uniform(0.1, 1), action)

    def _do_end(self, step):
        self.ended.append(step.worker)
        if (process := self.processes.get(step.worker)) and process.is_alive:
            before, process.is_alive = self.newest(self.living()), False
            # A worker that is dead, unknown to the driver, cannot be counted on.
            unknown = [e for e in self.processes.values() if e.number in self._core._crew.workers]
            kept = self.newest(unknown)
            is_hopeless = process.is_frozen and self.now > TIMEOUT
            assert not before or kept or is_hopeless, "the last copy of a state was ended"
            self.was_state_lost |= bool(before) and not self.newest(self.living())

    def _do_form(self, step):
        self.turn += 1
        self.group = [self.processes[number] for number in step.workers]
        self.places, self.is_calling, self.wish = step.places, False, Wish.STAY
        self._formings.update(step.workers)
        assert {each.number for each in self.group if each.is_inside} <= step.stuck
        self.soon(self._settle)
        self._reach("hand-over" if step.places else "forming", self.dice.choice(self.group))

    def _settle(self):
        if not self._is_whole():
            self.soon(self._settle)
            return
        if checkpoint := self.newest(self.group):
            self._place(checkpoint, self.places or range(len(self.group)))
        self.tell(ev.Formed())

    def _place(self, checkpoint, places):
        held = [each.held.get(checkpoint, ()) for each in self.group]
        wanted = plan.holders(checkpoint, held, [each.node for each in self.group], places)
        for each, place, states in zip(self.group, places, wanted, strict=True):
            if place is not None:
                each.held = {checkpoint: frozenset(states)}

    def _do_call(self, _):
        self.is_calling = True
        self.sizes.append(len(self.group))
        checkpoint = self.newest(self.group)
        assert not checkpoint or checkpoint.suits(len(self.group))
        assert checkpoint or not self.newest(self.living()) or self.was_state_lost
        for each in self.group:
            each.is_inside, each.held = True, each.held if checkpoint else {}
        if self._is_whole():
            self._begin(checkpoint.number if checkpoint else 0)
        else:
            self.break_link()

    def _begin(self, step):
        if step == STEPS:
            self._leave(lambda each: ev.Returned(each.number, each.standing(), STEPS))
            self._reach("returning", self.dice.choice(self.group))
            return
        self.begun.append(step)
        self.after(0.4, lambda turn=self.turn: turn == self.turn and self._checkpoint(step + 1))
        if step % 5 == 4:
            self._reach("running", self.dice.choice(self.group))

    def _checkpoint(self, number):
        if not self._is_whole():
            return
        size = len(self.group)
        states = tuple(bytes([number, rank * self.differs]) for rank in range(size))
        self._place(plan.Checkpoint("default", 0, number, states), range(size))
        if self.wish == Wish.MOVE or (self.wish == Wish.GROW and not self.differs):
            self._leave(lambda each: ev.Left(each.number, each.standing()))
            self._reach("leaving", self.dice.choice(self.group))
        else:
            self._begin(number)

    def _leave(self, make_event):
        for each in self.group:
            each.is_inside = False
            self.say(each, lambda each=each: make_event(each))

    def _do_disband(self, _):
        self.turn += 1
        for each in self.group:
            self.say(each, lambda each=each: ev.Left(each.number, each.standing()))

    def _do_probe(self, step):
        process = self.processes[step.worker]
        self.say(process, lambda: ev.Answered(step.worker, process.standing()))

    def _do_setwish(self, step):
        self.wish = step.wish

    def _do_hurry(self, _):
        pass

    def _do_log(self, step):
        self.log.append(step.text)

    def _do_succeed(self, step):
        self._outcome = step

    _do_fail = _do_succeed
