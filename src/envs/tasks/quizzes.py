"""Tasks in which each decision is simply right or wrong."""

import numpy as np

from envs.batch import Actions, Choice, Entities, Ints, leading
from envs.errors import require_within
from envs.spaces import Categorical, Spaces
from envs.table import EMPTY, Table, TableEnv


class Quiz(TableEnv):
    """One step, which pays `prize` if the first action equals the game's `answer`."""

    prize = 1.0

    def play(self, table: Table, actions: Actions) -> None:
        table.end(self.prize * (actions[next(iter(self.spaces.actions))] == table.games["answer"]))


class Xor(Quiz):
    """Say whether an odd number are set among two inputs and a global feature."""

    def __init__(self, num_envs: int) -> None:
        spaces = Spaces(
            entities={"Input": ("is_set",)},
            global_features=("negate",),
            actions={"output": Categorical(("0", "1"), is_global=True)},
        )
        super().__init__(num_envs, spaces, slots=2, fields={"answer": int})

    def deal(self, table: Table) -> None:
        bits = table.below(2, 3)
        table.kinds[:], table.features[:, :, 0], table.games["negate"] = 0, bits[:, :2], bits[:, 2]
        table.games["answer"] = bits.sum(1) % 2


class NotHotdog(Quiz):
    """Name the thing shown. Half the hotdogs are a type of their own, with no features."""

    PLAYER, OBJECT, HOTDOG = range(3)

    def __init__(self, num_envs: int) -> None:
        spaces = Spaces(
            entities={"Player": ("step",), "Object": ("is_hotdog",), "Hotdog": ()},
            actions={
                "classify": Categorical(("not_hotdog", "hotdog")),
                "unused_action": Categorical(("0", "1")),
            },
        )
        super().__init__(num_envs, spaces, slots=2, fields={"answer": int})

    def deal(self, table: Table) -> None:
        is_hotdog, is_bare = table.below(2, 2).T
        table.kinds[:, 0] = self.PLAYER
        table.kinds[:, 1] = np.where(is_hotdog & is_bare, self.HOTDOG, self.OBJECT)
        table.features[:, 1, 0], table.games["answer"] = is_hotdog & ~is_bare, is_hotdog

    def choices(self, envs: Ints, entities: Entities) -> dict[str, Choice]:
        return super().choices(envs, entities) | {"unused_action": Choice(leading(len(envs), 0))}


class Count(Quiz):
    """Count the beans. The mask allows the true number and some others below `masked_choices`."""

    PLAYER, BEAN = range(2)

    def __init__(self, num_envs: int, *, masked_choices: int = 10) -> None:
        require_within(1, 10, masked_choices=masked_choices)
        spaces = Spaces(
            entities={"Player": (), "Bean": ()}, actions={"count": Categorical(tuple("0123456789"))}
        )
        super().__init__(num_envs, spaces, slots=10, fields={"answer": int, "allowed": (bool, 10)})
        self.numbers = masked_choices

    def deal(self, table: Table) -> None:
        beans = table.below(self.numbers)
        table.kinds[:] = np.where(np.arange(10) <= beans, self.BEAN, EMPTY)
        table.kinds[:, 0], table.games["answer"] = self.PLAYER, beans[:, 0]
        decoys = table.shuffled(self.numbers) < table.below(self.numbers + 1)
        table.games["allowed"] = np.arange(10) == beans
        table.games["allowed"][:, : self.numbers] |= decoys

    def choices(self, envs: Ints, entities: Entities) -> dict[str, Choice]:  # noqa: ARG002
        return {"count": Choice(leading(len(envs)), self.games["allowed"][envs])}


class FloorIsLava(Quiz):
    """Step onto the one neighbour that is high ground. Only relative positions can tell which."""

    LAVA, HIGH_GROUND, PLAYER = range(3)
    _NEIGHBOURS = np.array([(0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1)])

    def __init__(self, num_envs: int) -> None:
        spaces = Spaces(
            entities=dict.fromkeys(("Lava", "HighGround", "Player"), ("x", "y")),
            actions={"move": Categorical(("n", "ne", "e", "se", "s", "sw", "w", "nw"))},
        )
        super().__init__(num_envs, spaces, slots=9, fields={"answer": int})

    def deal(self, table: Table) -> None:
        directions = table.shuffled(8)
        table.kinds[:, :2] = self.PLAYER, self.HIGH_GROUND
        table.kinds[:, 2:] = np.where(np.arange(7) < table.below(8), self.LAVA, EMPTY)
        table.features[:] = table.below(2001, 2)[:, None] - 1000
        table.features[:, 1:] += self._NEIGHBOURS[directions]
        table.games["answer"] = directions[:, 0]


class RockPaperScissors(Quiz):
    """A win pays 2. The opponent throws at odds of 0.5, 0.3 and 0.2, unseen unless you `cheat`."""

    PLAYER, OPPONENT = range(2)
    prize = 2.0

    def __init__(self, num_envs: int, *, cheat: bool = False) -> None:
        throws = ("rock", "paper", "scissors")
        spaces = Spaces(
            entities={"Player": (), "Opponent": throws}, actions={"throw": Categorical(throws)}
        )
        super().__init__(num_envs, spaces, slots=2, fields={"answer": int})
        self.hidden = () if cheat else (self.OPPONENT,)

    def deal(self, table: Table) -> None:
        throw = np.searchsorted([0.5, 0.8], table.random()[:, 0], side="right")
        table.kinds[:], table.features[:, 1] = (self.PLAYER, self.OPPONENT), np.eye(3)[throw]
        table.games["answer"] = (throw + 1) % 3


class Bandit(TableEnv):
    """32 pulls of five arms, of which the first pays 1/32. There are no entities."""

    def __init__(self, num_envs: int) -> None:
        pull = Categorical(tuple("ABCDE"), is_global=True)
        super().__init__(
            num_envs, Spaces(global_features=("step",), actions={"pull": pull}), slots=0
        )

    def deal(self, table: Table) -> None:
        """There is nothing to set up."""

    def play(self, table: Table, actions: Actions) -> None:
        table.games["step"] += 1
        table.end((actions["pull"] == 0) / 32, table.games["step"] == 32)
