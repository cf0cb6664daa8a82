"""`env=heuristic_fragmentation`: what its policy sees, and its scripts. `slots` has the rules."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from envs.batch import Actions, Choice, Entities, Ints, Places, leading
from envs.cloud import slots as rules
from envs.cloud.hardware import SPECS, Hardware, Record, as_records, specs
from envs.cloud.picture import gauges
from envs.cloud.slots import DEFER, FIRST_NODE, SLOTS, SPLIT, Cluster, asked, compact, free, worth
from envs.compiled import MOST_STEPS, CompiledEnv, Games, Sheet, put, put_bare
from envs.errors import EnvError, require_within
from envs.jit import jit
from envs.picture import PALETTE
from envs.spaces import SelectEntity, Spaces
from envs.vector import ALL, Picture

_JOB, _DEFER, _SPLIT, _NODE, _WAITING = range(5)
_SHOWN = 3  # of the other queued jobs
_OF_JOB = ("gpus", "log_duration", "log_price", "waited")
_OF_PLACE = ("log_markup", "like_free", "like_wanted")
_SPACES = Spaces(
    entities={
        "Job": _OF_JOB,
        "Defer": (),
        "Split": (*_OF_PLACE, "fits"),
        "Node": (*_OF_PLACE, "fits", "log_price", "free", "slack", "fee", "soonest", "latest"),
        "Waiting": _OF_JOB,
    },
    global_features=("free", "queued"),
    actions={"place": SelectEntity()},
)


class Packer(NamedTuple):
    """A script that takes the best node of those it accepts, or else splits, or else defers."""

    tightness: float  # how much a spare slot in the run counts against a node; 0 takes the first
    thrift: float  # and how much the logarithm of its cost
    markup: float  # the dearest node to accept, as a multiple of the job's price
    fee: float  # the most to pay for compaction, as a share of the job's pay
    patience: float  # ticks to wait before splitting; below 0 it splits whenever it can


class Fragmentation(CompiledEnv):
    """Jobs pay by the hardware that they need. The score is the share earned of all they offer.

    Choosing a node whose free slots are not adjacent compacts it first.
    """

    baselines = ("best_fit", "first_fit", "split")

    def __init__(
        self,
        num_envs: int,
        *,
        nodes: int = 10,
        hardware: Hardware = None,
        demand: float = 1.2,
        ticks: int = 120,
        rent: float = 0.47,
    ) -> None:
        """`demand` is the GPU time that jobs ask for, as a share of the cluster's."""
        require_within(0, 10, rent=rent)
        self.rent = rent
        require_within(0.05, 3, demand=demand)
        require_within(1, MOST_STEPS, ticks=ticks)
        types = as_records(specs(nodes, hardware), SPECS)
        arrays = {
            "slots": (np.float64, (nodes, SLOTS, len(rules.SLOT_FIELDS))),
            "queue": (np.float64, (nodes * rules.PATIENCE, len(rules.JOB_FIELDS))),
            "allowed": (np.bool_, (FIRST_NODE + nodes,)),
        }
        fields = dict.fromkeys(rules.COUNTERS, np.int64) | dict.fromkeys(rules.TOTALS, np.float64)
        super().__init__(num_envs, _SPACES, fields=fields, arrays=arrays)
        duration = (rules.LONGEST - rules.SHORTEST) / math.log(rules.LONGEST / rules.SHORTEST)
        self.cluster = Cluster(
            nodes=np.sort(types, order=["cost", "memory"]),
            rate=demand * SLOTS / (float(np.mean(rules.SIZES)) * duration),
            ticks=ticks,
            slots=as_records(self.arrays["slots"], rules.SLOT_FIELDS),
            queue=as_records(self.arrays["queue"], rules.JOB_FIELDS),
            allowed=self.arrays["allowed"],
        )
        self.rules = {
            "best_fit": Packer(tightness=1.0, thrift=20.03, markup=2.23, fee=0.11, patience=9.75),
            "first_fit": Packer(tightness=0.0, thrift=0.0, markup=1.94, fee=0.74, patience=9.04),
            "split": Packer(tightness=0.0, thrift=0.0, markup=math.inf, fee=0.0, patience=-1.0),
        }

    def begin(self, envs: Ints) -> None:
        self.arrays["slots"][envs] = 0
        for name in (*rules.COUNTERS, *rules.TOTALS):
            self.games[name][envs] = 0
        rules.begin(self.cluster, self.games, envs)

    def advance(self, envs: Ints, actions: Actions) -> None:
        options, allowed = actions["place"], self.cluster.allowed
        if not (options == options % allowed.shape[1]).all() or not allowed[envs, options].all():
            raise EnvError("the action 'place' chose a target that is not allowed")
        rules.advance(self.cluster, self.games, envs, options)

    def room(self, envs: Ints) -> int:
        return len(envs) * (1 + FIRST_NODE + len(self.cluster.nodes) + _SHOWN)

    def describe(self, envs: Ints, sheet: Sheet) -> None:
        _describe(self.cluster, self.games, envs, sheet)

    def choices(self, envs: Ints, entities: Entities) -> dict[str, Choice]:  # noqa: ARG002
        allowed = self.cluster.allowed[envs]
        counts, positions = leading(*allowed.shape)
        return {"place": Choice(leading(len(envs)), allowed.ravel(), Places(counts, positions + 1))}

    def training_reward(self, games: Games) -> NDArray[np.float64]:
        """Less a rent on every slot, idle or not, which adds up to the same for all policies.

        Learners discount by decisions, not by ticks. With pay alone they would avoid deferring,
        merely because it takes more decisions. A rent above their earnings makes them stall.
        """
        reward: NDArray[np.float64] = games["reward"] - self.rent * games["used"]
        return reward

    def metrics(self, games: Games) -> dict[str, NDArray[Any]]:
        return {
            "score": np.clip(games["earned"] / np.maximum(games["offered"], 1e-9), 0, 1),
            "started": games["started"] / games["arrivals"],
            "waiting": games["waited"] / np.maximum(games["started"], 1),
            "busy": games["busy"] / np.minimum(games["tick"], self.cluster.ticks),
        }

    def scripted(self, name: str, envs: slice = ALL) -> Actions:
        options = np.full(len(self._indices[envs]), DEFER)
        _pack(self.cluster, self.games, self._indices[envs], options, self.rules[name])
        return {"place": options}

    def render(self, env: int) -> Picture:
        """A gauge for each slot: its job's colour, as high as the time that it has left."""
        slots = self.cluster.slots[env]
        left = (slots["until"] - self.games["tick"][env]) / rules.LONGEST
        colours = np.array(PALETTE)[slots["job"].astype(int) % len(PALETTE)]
        return gauges(np.where(slots["job"], 0.15 + left, 0), colours)


@jit
def _job_features(job: Record, tick: int) -> tuple[float, ...]:
    return job.gpus, math.log(job.duration), math.log(job.price), tick - job.arrived


@jit
def _like(cluster: Cluster, games: Games, env: int, cost: float) -> tuple[float, float]:
    """Among the slots of nodes of one cost, the share that is free and the share in demand."""
    slots = idle = wanted = 0.0
    for index, node in enumerate(cluster.nodes):
        if node.cost == cost:
            slots, idle = slots + SLOTS, idle + free(cluster.slots[env, index])
    for job in cluster.queue[env, : games[env].queued]:
        wanted += job.gpus * (job.price == cost)
    return idle / slots, wanted / slots


@jit
def _describe(cluster: Cluster, games: Games, envs: Ints, sheet: Sheet) -> None:
    for frame, env in enumerate(envs):
        game, job, allowed = games[env], asked(cluster, games, env), cluster.allowed[env]
        put(sheet, frame, _JOB, _job_features(job, game.tick))
        put_bare(sheet, frame, _DEFER)
        cost = cluster.nodes[rules.split_reach(cluster, env, job)].cost
        like, idle = _like(cluster, games, env, cost), 0
        put(sheet, frame, _SPLIT, (math.log(cost / job.price), *like, 1.0 * allowed[SPLIT]))
        for index, node in enumerate(cluster.nodes):
            slots, fits = cluster.slots[env, index], allowed[FIRST_NODE + index]
            if node.cost != cost:
                cost, like = node.cost, _like(cluster, games, env, node.cost)
            soonest, latest = np.inf, 0.0
            for slot in slots:
                left = (slot.until - game.tick) * (slot.job != 0)
                soonest, latest = min(soonest, left or np.inf), max(latest, left)
            slack, fee = _fit(slots, job, game.tick) if fits else (0.0, 0.0)
            own = 1.0 * fits, math.log(cost), 1.0 * free(slots), slack, fee, min(soonest, latest)
            put(sheet, frame, _NODE, (math.log(cost / job.price), *like, *own, latest))
            idle += free(slots)
        for ahead in range(1, min(game.queued, _SHOWN + 1)):
            other = cluster.queue[env, (game.asked + ahead) % game.queued]
            put(sheet, frame, _WAITING, _job_features(other, game.tick))
        sheet.global_features[frame, 0] = idle / (len(cluster.nodes) * SLOTS)
        sheet.global_features[frame, 1] = game.queued / len(cluster.nodes)


@jit
def _fit(slots: Record, job: Record, tick: int) -> tuple[float, float]:
    """The slots to spare in the job's run on a node, and compaction's share of its pay."""
    length = min(rules.tightest(slots, job.gpus)[1], free(slots))
    return length - job.gpus, min(compact(slots, job.gpus, False) / worth(job, tick), 2.0)


@jit
def _pack(cluster: Cluster, games: Games, envs: Ints, options: Ints, rule: Packer) -> None:
    for row, env in enumerate(envs):
        job, tick, least = asked(cluster, games, env), games[env].tick, np.inf
        dearest, allowed = rule.markup * job.price, cluster.allowed[env]
        for index, node in enumerate(cluster.nodes):
            if allowed[FIRST_NODE + index] and node.cost <= dearest:
                slack, fee = _fit(cluster.slots[env, index], job, tick)
                flaw = rule.tightness * (slack + SLOTS * fee) + rule.thrift * math.log(node.cost)
                if fee <= rule.fee and flaw < least:
                    options[row], least = FIRST_NODE + index, flaw
        is_due = rule.patience < 0 or (least == np.inf and tick - job.arrived >= rule.patience)
        reach = rules.split_reach(cluster, env, job)
        if allowed[SPLIT] and is_due and cluster.nodes[reach].cost <= dearest:
            options[row] = SPLIT
