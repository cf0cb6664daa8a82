"""Each task pays a scripted best policy its best return, and its odds are as stated."""

import numpy as np
import pytest

from envs.episodes import EpisodeCounter, join_episodes
from envs.registry import make_env
from envs.streams import keys_for
from envs.table import EMPTY


def started(name, count=1, **kwargs):
    env = make_env(name, kwargs, count)
    env.reset(keys_for(0, "env", count))
    return env


def frame_of(env):
    """The first env's entities by type, and its global features."""
    batch = env.observe(slice(0, 1))
    _, features, kinds, _ = batch.entities
    return {name: features[kinds == kind] for kind, name in enumerate(env.spaces.entities)}, batch


def act(env, *choices):
    return env.step(
        {
            name: np.array(x, np.int64).ravel()
            for name, x in zip(env.spaces.actions, choices, strict=True)
        }
    )


def returns(name, policy, episodes=30, **kwargs):
    env, counter, found = started(name, **kwargs), EpisodeCounter(1), []
    while len(found) < episodes:
        if episode := counter.count(act(env, *policy(*frame_of(env)))):
            found.append(episode)
    return join_episodes(found)["return"]


def matching_balls(seen, _):
    colours, left = seen["Ball"][:, :6].argmax(1), seen["Ball"][:, 6] == 0
    return [np.argmax(colours[left] == np.bincount(colours).argmax())]


def high_ground(seen, _):
    directions = [(0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1)]
    return [directions.index(tuple(seen["HighGround"][0] - seen["Player"][0]))]


def drive(seen, _):
    (x, y, direction, _), (tx, ty) = seen["Vehicle"][0], seen["Target"][0, :2]
    off = (np.arctan2(ty - y, tx - x) - direction + np.pi) % (2 * np.pi) - np.pi
    return [1 if abs(off) < np.pi / 12 else 2 * (off > 0)]


@pytest.mark.parametrize(
    ("name", "kwargs", "policy", "best"),
    [
        ("bandit", {}, lambda *_: [0], 1),
        ("bandit", {}, lambda *_: [3], 0),
        ("xor", {}, lambda seen, b: [(seen["Input"].sum() + b.global_features.sum()) % 2], 1),
        ("count", {}, lambda seen, _: [len(seen["Bean"])], 1),
        ("not_hotdog", {}, lambda seen, _: [len(seen["Hotdog"]) + seen["Object"].sum(), []], 1),
        ("rock_paper_scissors", {}, lambda seen, _: [(seen["Opponent"].argmax() + 1) % 3], 2),
        ("floor_is_lava", {}, high_ground, 1),
        ("cherry_pick", {}, lambda seen, _: [seen["Cherry"].argmax()], 1),
        (
            "pick_matching_balls",
            {"one_hot": True, "randomize": True, "max_balls": 7},
            matching_balls,
            1,
        ),
        ("minefield", {"max_mines": 0}, drive, 1),
    ],
)
def test_a_scripted_policy_gets_the_stated_return(name, kwargs, policy, best):
    assert returns(name, policy, **kwargs) == pytest.approx([best] * 30, abs=1e-5)


def test_odds():
    def table(name, **kwargs):
        return started(name, 6000, **kwargs).table

    def shares(values):
        return np.bincount(values.astype(int)) / len(values)

    assert table("rock_paper_scissors").features[:, 1].mean(0) == pytest.approx(
        [0.5, 0.3, 0.2], abs=0.02
    )
    assert shares(table("not_hotdog").kinds[:, 1]) == pytest.approx([0, 0.75, 0.25], abs=0.02)
    assert shares((table("floor_is_lava").kinds == 0).sum(1)) == pytest.approx(
        [1 / 8] * 8, abs=0.02
    )
    balls = (table("pick_matching_balls", max_balls=5, randomize=True).kinds == 0).sum(1)
    assert shares(balls) == pytest.approx([0, 0, 0, 1 / 3, 1 / 3, 1 / 3], abs=0.02)
    assert table("cherry_pick").features[:, 1:, 0].var(1, ddof=1).mean() == pytest.approx(
        1, abs=0.02
    )
    counts = table("count", masked_choices=2).games
    assert counts["allowed"][np.arange(6000), counts["answer"]].all()
    assert shares(counts["allowed"].sum(1)) == pytest.approx([0, 0.5, 0.5], abs=0.02)


def test_only_cheating_shows_the_opponent():
    for cheat in (False, True):
        assert started("rock_paper_scissors", cheat=cheat).observe().entities.visible.tolist() == [
            True,
            cheat,
        ]


def test_a_differing_ball_pays_the_run_over_the_commonest_colour():
    env = started("pick_matching_balls", max_balls=6, one_hot=False, randomize=False)
    env.table.features[0, 1:, :6], env.games["most"] = np.array([[4, 4, 1, 1, 1, 2]]).T, 3
    steps = [act(env, 0) for _ in range(3)]
    assert [(step.reward[0], step.terminated[0]) for step in steps] == [
        (0, False),
        (0, False),
        (2 / 3, True),
    ]


def test_the_spaceship_accelerates_then_moves():
    env = started("move_to_origin")
    env.table.features[0, 0, :2] = 1, 0
    rewards = [act(env, 4, 2).reward[0] for _ in range(2)]
    assert rewards == pytest.approx([0.01, 0.02])
    assert frame_of(env)[0]["Spaceship"][0] == pytest.approx([0.97, 0, -0.02, 0, 2])
    assert [act(env, 2, 2).terminated[0] for _ in range(30)] == [False] * 29 + [True]


def test_mines_keep_their_distance_kill_and_can_be_shown_relative():
    env, relative = (started("minefield", 50, width=60.0, translate=x) for x in (False, True))
    for kinds, features in zip(env.table.kinds, env.table.features, strict=True):
        at = features[kinds != EMPTY, :2]
        distances = np.linalg.norm(at[2:, None] - at, axis=2)
        assert ((distances == 0) | (distances >= 15)).all()
    for _ in range(20):
        steps = [x.step({"move": np.ones(50, np.int64)}) for x in (env, relative)]
        np.testing.assert_equal(steps[0].terminated, steps[1].terminated)
    shown = env.table.features[:, 1:, :2] - env.table.features[:, :1, :2]
    np.testing.assert_allclose(relative.table.features[:, 1:, :2], shown, atol=1e-9)

    env = started("minefield", max_mines=1, max_steps=2)
    env.table.kinds[0, 2], env.table.features[0] = 1, [[0, 0, 0, 0], [50, 50, 0, 0], [7.9, 0, 0, 0]]
    step = act(env, 1)
    assert (step.terminated[0], step.reward[0], step.obs.entities.features[0, 3]) == (True, 0, 0)


def test_treasure_pays_and_a_trap_ends_the_hunt():
    env = started("treasure_hunt", 200)
    cells = env.table.features @ [11, 1]
    assert all(len({0, *row}) == 11 for row in cells) and np.abs(env.table.features).max() == 5
    env = started("treasure_hunt")
    env.table.features[0] = [[0, 2]] + [[5, 5]] * 4 + [[0, 1]] + [[-5, 5]] * 4
    first, second = act(env, 0), act(env, 0)
    assert (first.reward[0], first.ended[0], first.obs.entities.counts[0]) == (1, False, 9)
    assert (second.reward[0], second.terminated[0], second.final.global_features.tolist()) == (
        0,
        True,
        [[0, 2]],
    )
    env.table.features[0] = 5
    steps = [act(env, 1) for _ in range(200)]
    assert (steps[-1].truncated[0], steps[-1].final.global_features.tolist()) == (True, [[0, -10]])


def sweeper(mines, robots, **kwargs):
    env = started(
        "minesweeper", nmines=len(mines), nrobots=len(robots), width=6, height=3, **kwargs
    )
    env.table.features[0, :-1] = mines + robots
    return env


def test_robots_are_masked_at_edges_defuse_neighbours_and_die_on_mines():
    env = sweeper([(1, 2), (5, 1)], [(0, 2), (5, 0)])
    masks = env.observe().choices["Move"].allowed.astype(int).tolist()
    assert masks == [[0, 1, 0, 1, 1], [1, 0, 1, 0, 1]]
    assert not act(env, [4, 0], []).ended[0]
    assert [x[:, :2].tolist() for x in frame_of(env)[0].values()] == [[[5, 1]], [[0, 2]], []]
    won, lost = (act(sweeper([(1, 2)], [(0, 2)]), move, []) for move in (4, 3))
    assert [(step.reward[0], step.terminated[0]) for step in (won, lost)] == [(1, True), (0, True)]


def test_the_cannon_cools_down_fires_and_cools_down_again():
    env = sweeper([(5, 2), (4, 2)], [(0, 0)], orbital_cannon=True, cooldown_period=2)
    ready = []
    for _ in range(6):
        ready.append(env.observe().choices["Fire Orbital Cannon"].actors.counts[0])
        step = act(env, 4, [0] * ready[-1])
    assert ready == [0, 0, 1, 0, 0, 1]
    assert (step.reward[0], step.terminated[0]) == (1, True)
