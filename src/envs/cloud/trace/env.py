"""`env=cluster_trace`: what its policy sees, and its scripts. `placing` has the rules."""

import zlib
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from envs.batch import Actions, Choice, Entities, Ints
from envs.cloud.hardware import Records, as_records
from envs.cloud.picture import gauges
from envs.cloud.trace import placing, scripts, workload
from envs.cloud.trace.fragments import fragment, typical
from envs.cloud.trace.placing import COUNTERS, NO_DEVICE, NODE_FIELDS, Cluster, Replay
from envs.cloud.trace.workload import WHOLE
from envs.compiled import CompiledEnv, Games, Sheet, put
from envs.errors import EnvError, require, require_within
from envs.jit import jit
from envs.picture import BACKGROUND, GOLD, GREEN
from envs.spaces import SelectEntity, Spaces
from envs.vector import ALL, Picture, Snapshot

_POD, _PLACE = range(2)
_PUBLISHED_DEMAND = 1.3
_MOST_ARRIVALS = 10_000_000  # expected in an episode
_SPACES = Spaces(
    entities={
        "Pod": ("cores", "memory", "gpus", "share"),
        # Of the node once it has the pod, but for the two that say otherwise.
        "Place": (
            *("cores", "memory", "idle", "whole", "slivers", "cores_per_idle", "memory_per_idle"),
            *("device_idle", "device_was_whole", "cores_per_idle_before", "was_empty"),
        ),
    },
    global_features=("allocation",),
    actions={"place": SelectEntity()},
)


class ClusterTrace(CompiledEnv):
    """Each pod picks among all nodes that fit it, and if it shares a GPU, among their GPUs.

    The return is the share of GPUs allocated: at the end, or in a replay its mean over time.
    """

    baselines = ("fgd", "best_fit", "first_fit")
    path_kwargs = ("nodes", "pods")

    def __init__(
        self,
        num_envs: int,
        *,
        nodes: str | None = None,
        pods: str | None = None,
        protocol: Literal["fill", "replay"] = "fill",
        demand: float = _PUBLISHED_DEMAND,
        speed: float = 1.0,
        sample_nodes: int | None = None,
    ) -> None:
        """`demand` is for `fill`, and `speed` for `replay`. Each episode draws `sample_nodes`."""
        self._is_timed = timed = protocol == "replay"
        require(timed or speed == 1, "speed needs protocol=replay")
        require(not timed or demand == _PUBLISHED_DEMAND, "demand needs protocol=fill")
        require_within(1e-6, 1e9, speed=speed)
        require_within(0.01, 10, demand=demand)
        machines, listed = workload.load(nodes, pods, timed=timed)
        require_within(1, len(machines.cpu), sample_nodes=sample_nodes)
        size, gpus = sample_nodes or len(machines.cpu), int(machines.gpus.max())
        if not timed:
            _check_filling(listed, demand * np.sort(machines.gpus)[-size:].sum())
        arrays = {
            "nodes": (np.int64, (size, len(NODE_FIELDS))),
            "idle": (np.int16, (size, gpus)),
            "places": (np.int16, (size * gpus, 2)),
            "hosts": (np.int32, (len(listed.cpu) * timed, 2)),
        }
        figures = dict.fromkeys(("gpu_allocation", "fragmentation", "shaped"), np.float64)
        fields = {**dict.fromkeys(COUNTERS, np.int64), **figures, "order": np.uint64}
        fields["checksum"] = np.int64
        super().__init__(num_envs, _SPACES, fields=fields, arrays=arrays)
        events: Any = [x if timed else x[:0] for x in placing.timeline(listed, speed)]
        self.cluster = Cluster(
            machines=machines,
            pods=listed,
            demand=demand,
            replay=Replay._make([*events, self.arrays["hosts"]]),
            nodes=as_records(self.arrays["nodes"], NODE_FIELDS),
            idle=self.arrays["idle"],
            places=self.arrays["places"],
        )
        self._types, self._files = typical(listed), f"{nodes} or {pods}"
        self.games["checksum"] = zlib.crc32(b"".join(x.tobytes() for x in (*machines, *listed)))

    def restore(self, snapshot: Snapshot) -> None:
        if snapshot["games.checksum"][0] != self.games["checksum"][0]:
            raise EnvError(f"{self._files} has changed since: use init_from= to go on with them")
        super().restore(snapshot)

    def begin(self, envs: Ints) -> None:
        if not placing.begin(self.cluster, self.games, envs):
            raise EnvError("episodes end before any pod fits: raise demand or sample_nodes")
        self.games["gpu_allocation"][envs] = 0

    def advance(self, envs: Ints, actions: Actions) -> None:
        options = actions["place"]
        if (options != options % self.games["places"][envs]).any():
            raise EnvError("the action 'place' chose a target that is not there")
        _advance(self.cluster, self._types, self.games, envs, options)

    def room(self, envs: Ints) -> int:
        return len(envs) + int(self.games["places"][envs].sum())

    def describe(self, envs: Ints, sheet: Sheet) -> None:
        _describe(self.cluster, self.games, envs, sheet)

    def choices(self, envs: Ints, entities: Entities) -> dict[str, Choice]:  # noqa: ARG002
        pods, places = (entities.where(entities.kinds == kind) for kind in (_POD, _PLACE))
        return {"place": Choice(pods, targets=places)}

    def training_reward(self, games: Games) -> NDArray[np.float64]:
        """In filling, the fall in fragmentation, and at the end the rest of what stays idle.

        That adds up to the return in GPUs, less a constant, but tells of each placement at once.
        """
        return games["reward" if self._is_timed else "shaped"].copy()

    def figures(self, envs: slice = ALL) -> dict[str, NDArray[Any]]:
        games = self.games.copy()
        _measure(self.cluster, self._types, games, self._indices[envs])
        return self.metrics(games[envs])

    def metrics(self, games: Games) -> dict[str, NDArray[Any]]:
        return {
            "gpu_allocation": games["gpu_allocation"],
            "fragmentation": games["fragmentation"] * WHOLE / games["capacity"],
            "placed": games["placed"] / games["arrived"],
        }

    def scripted(self, name: str, envs: slice = ALL) -> Actions:
        options = np.zeros(len(self._indices[envs]), np.int64)
        if name == "fgd":
            scripts.fgd(self.cluster, self._types, self.games, self._indices[envs], options)
        elif name == "best_fit":
            scripts.best_fit(self.cluster, self.games, self._indices[envs], options)
        return {"place": options}

    def render(self, env: int) -> Picture:
        """How much of each GPU is taken: green if all, gold if part."""
        idle, gpus = self.cluster.idle[env], self.cluster.nodes[env]["gpus"]
        kinds = (idle == 0) * 1 + (np.arange(idle.shape[1]) >= gpus[:, None])
        return gauges(1 - idle / WHOLE, np.array([GOLD, GREEN, BACKGROUND])[kinds])


def _check_filling(pods: workload.Pods, gpus: float) -> None:
    arrivals = gpus * WHOLE / (pods.gpus * pods.share).mean()
    require(
        arrivals <= _MOST_ARRIVALS,
        f"filling would take about {arrivals:,.0f} of these pods, and the limit is "
        f"{_MOST_ARRIVALS:,}: lower demand or sample_nodes",
    )


@jit
def _measure(cluster: Cluster, types: Records, games: Games, envs: Ints) -> None:
    for env in envs:
        games[env].fragmentation = 0
        for index, node in enumerate(cluster.nodes[env]):
            games[env].fragmentation += fragment(types, node, cluster.idle[env, index])


@jit
def _advance(cluster: Cluster, types: Records, games: Games, envs: Ints, options: Ints) -> None:
    for row, env in enumerate(envs):
        game, host = games[env], cluster.places[env, options[row], 0]
        node, idle = cluster.nodes[env, host], cluster.idle[env, host]
        game.shaped = fragment(types, node, idle)
        placing.place(cluster, game, env, options[row])
        game.shaped -= fragment(types, node, idle)
        game.gpu_allocation += game.reward
        placing.find_decision(cluster, game, env)
        if not game.places:
            _measure(cluster, types, games, envs[row : row + 1])
            game.terminated = True
            game.shaped -= (game.capacity - game.allocated) / WHOLE - game.fragmentation


@jit
def _describe(cluster: Cluster, games: Games, envs: Ints, sheet: Sheet) -> None:
    pods = cluster.pods
    for frame, env in enumerate(envs):
        game, pod = games[env], games[env].pod
        cores, gib, share = pods.cpu[pod] / 1000, pods.memory[pod] / 1024, pods.share[pod] / WHOLE
        sheet.global_features[frame, 0] = game.allocated / game.capacity
        if game.places:
            put(sheet, frame, _POD, (cores, gib, 1.0 * pods.gpus[pod], share))
        for option in range(game.places):
            host, device = cluster.places[env, option, 0], cluster.places[env, option, 1]
            node, idle = cluster.nodes[env, host], cluster.idle[env, host]
            total = whole = 0
            for index in range(node.gpus):
                total, whole = total + idle[index], whole + (idle[index] == WHOLE)
            before, after = total / WHOLE, total / WHOLE - pods.gpus[pod] * share
            opened = pods.gpus[pod] if device == NO_DEVICE else 1 * (idle[device] == WHOLE)
            left = 0.0 if device == NO_DEVICE else idle[device] / WHOLE - share
            cpu, memory = node.cpu / 1000 - cores, node.memory / 1024 - gib
            features = (
                *(cpu, memory, after, 1.0 * (whole - opened), after - whole + opened),
                *(_per_gpu(cpu, after), _per_gpu(memory / 4, after), left, min(opened, 1.0)),
                *(_per_gpu(node.cpu / 1000, before), 1.0 * (whole == node.gpus)),
            )
            put(sheet, frame, _PLACE, features)


@jit
def _per_gpu(amount: float, idle: float) -> float:
    """A ratio squeezed into 0 to 1, with 10 for each GPU at a half."""
    return amount / (amount + 10 * idle) if idle > 1e-9 else 1.0
