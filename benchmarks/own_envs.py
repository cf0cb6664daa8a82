"""Benchmarks on envs that users bring, most of them beside Stable-Baselines3."""

import json
import os
import statistics
from collections.abc import Iterator
from functools import partial
from timeit import timeit
from typing import Any

from benchmarks.runs import (
    PEER_PYTHON,
    PEERS,
    ROOT,
    Result,
    Row,
    learners_for,
    measure,
    ours,
    rate_row,
    spread,
)

# Name: envs, steps, batch size, epochs and frames.
_SAME_WORK = {
    "its defaults": (1, 2048, 64, 10, 16_384),
    "its zoo's sizes": (8, 32, 256, 20, 25_600),
    "large batches": (64, 128, 2048, 4, 327_680),
}
# The target, the frames between scores, and the settings of RL Baselines3 Zoo.
_ZOO: dict[str, tuple[float, int, dict[str, Any]]] = {
    "CartPole-v1": (475, 1024, {
        "envs": 8, "frames": 100_000, "falling": ["learning_rate", "clip_range"],
        "ppo": {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8,
                "learning_rate": 0.001, "clip_range": 0.2},
    }),
    "Acrobot-v1": (-90, 4096, {
        "envs": 16, "frames": 1_000_000, "normalize": True,
        "ppo": {"n_steps": 256, "n_epochs": 4, "gae_lambda": 0.94},
    }),
    "Pendulum-v1": (-200, 4096, {
        "envs": 4, "frames": 100_000,
        "ppo": {"n_steps": 1024, "gamma": 0.9, "learning_rate": 0.001, "use_sde": True,
                "sde_sample_freq": 4},
    }),
    "LunarLander-v3": (200, 16_384, {
        "envs": 16, "frames": 1_000_000,
        "ppo": {"n_steps": 1024, "n_epochs": 4, "gamma": 0.999, "gae_lambda": 0.98,
                "ent_coef": 0.01},
    }),
    "MiniGrid-DoorKey-5x5-v0": (0.9, 2048, {
        "envs": 8, "frames": 100_000, "normalize": True,
        "wrappers": ["minigrid.wrappers:ImgObsWrapper", "gymnasium.wrappers:FlattenObservation"],
        "ppo": {"n_steps": 128, "learning_rate": 0.00025},
    }),
}  # fmt: skip
_UNTUNED = (
    "FrozenLake-v1",
    "Taxi-v4",
    "Blackjack-v1",
    "MountainCarContinuous-v0",
    "BipedalWalker-v3",
)
_VALIDATED = {
    "Snake": "env=snake",
    "entity-gym's MultiSnake": "env=entity_gym env.id=entity_gym.examples:MultiSnake",
    "CartPole-v1": "env=gymnasium env.id=CartPole-v1",
}
_EPISODES = 20


def sb3(**job: Any) -> Result:
    """Run the peer."""
    result = measure([PEER_PYTHON, str(PEERS / "sb3_gym.py"), json.dumps(job)])
    print(f"  Stable-Baselines3 {job['env']}: {result.rate:,.0f} frames/s", flush=True)
    return result


def gym(name: str, *overrides: str) -> Result:
    """Run Ennead on a Gymnasium env."""
    return ours(f"env.id={name}", "env=gymnasium", "device=cpu", *overrides)


def gym_rates(seeds: list[int]) -> Iterator[Row]:
    """The same work on CartPole. The peer has the fastest of three settings."""
    for name, (envs, steps, size, epochs, frames) in _SAME_WORK.items():
        ppo = {"n_steps": steps, "batch_size": size, "n_epochs": epochs}
        job = {"env": "CartPole-v1", "envs": envs, "ppo": ppo}
        options: list[dict[str, Any]] = [{"threads": 1}, {"threads": 2}]
        options += [{"subprocesses": True}] * (1 < envs <= 8)  # it starts a process for each env
        trials = [sb3(**job, **x, frames=frames // 4, seed=0).rate for x in options]
        best = options[trials.index(max(trials))]
        arguments = (
            *("recipe=none", "net=mlp", "net@vf_net=mlp", "eval=none", f"total_timesteps={frames}"),
            *(f"rollout={{num_envs:{envs},steps:{steps}}}", "ppo={ent_coef:0,clip_vloss:false}"),
            f"optim={{bs:{size},update_epochs:{epochs},lr:0.0003,max_grad_norm:0.5}}",
        )
        gym("CartPole-v1", *arguments)  # fills Numba's cache
        pairs = [
            (
                gym("CartPole-v1", *arguments, f"seed={seed}"),
                sb3(**job, **best, frames=frames, seed=seed),
            )
            for seed in seeds
        ]
        yield rate_row(f"CartPole, {name}", pairs, lambda run: run.rate_after(1))


def gym_scores(seeds: list[int]) -> Iterator[Row]:
    """Training time until a greedy score first reaches the target, and our recipe's final score."""
    for name, (target, interval, job) in _ZOO.items():
        scoring = {"interval": interval, "episodes": _EPISODES}
        quiet = "eval.final_video=false"
        finals = [gym(name, quiet, "eval.interval=null", f"seed={seed}") for seed in seeds]
        often = [f"eval.{key}={value}" for key, value in scoring.items()]
        runs = [
            [gym(name, quiet, *often, f"seed={seed}") for seed in seeds],
            [sb3(env=name, seed=seed, target=target, **job, **scoring) for seed in seeds],
        ]
        times = [[run.seconds_to(target, "eval/return") for run in side] for side in runs]
        ratios = [theirs / own for own, theirs in zip(*times, strict=True)]
        yield f"{name}, s to {target}", *[spread(x, ".1f") for x in (*times, ratios)]
        for figure, form in (("eval/return", ".4g"), ("train_seconds", ".1f")):
            yield (
                f"{name}, final {figure}",
                spread([x.summary[figure] for x in finals], form),
                "",
                "",
            )


def untuned(seeds: list[int]) -> Iterator[Row]:
    """The generic recipe on envs that nothing was tuned on, before and after, on the first seed."""
    for name in _UNTUNED:
        scoring = "eval={run_on_first_step:true,interval:null,final_video:false}"
        run = gym(name, scoring, f"seed={seeds[0]}")
        before, after = run.lines[0]["eval/return"], run.summary["eval/return"]
        yield name, f"{before:.4g} to {after:.4g}", "", ""


def snake_rays(seeds: list[int]) -> Iterator[Row]:
    """Snake with rays and the game's own reward. The peer runs on the first seed."""
    command, path = [PEER_PYTHON, str(PEERS / "sb3_snake.py")], {"PYTHONPATH": str(ROOT / "src")}
    trials = {x: measure([*command, "24000", "0", x], path).summary["train_seconds"] for x in "12"}
    peer = measure([*command, "1000000", str(seeds[0]), min(trials, key=trials.__getitem__)], path)
    arguments = "env=snake", "net=mlp", "env.kwargs.food_value=null", "device=cpu"
    runs = [ours(*arguments, f"seed={seed}") for seed in seeds]
    for figure in ("eval/foods", "train_seconds"):
        own = spread([run.summary[figure] for run in runs], ".1f")
        yield f"Snake with rays, {figure}", own, f"{peer.summary[figure]:.1f}", ""


def workers(seeds: list[int]) -> Iterator[Row]:
    """Two workers against none on an env that takes 1 ms a step."""
    os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(ROOT / "src")])
    job = "env=custom", "env.id=benchmarks.slow_env:SlowPole", "total_timesteps=10240", "eval=none"
    pairs = [
        [ours(*job, "device=cpu", f"seed={seed}", f"rollout.processes={x}") for x in (2, 1)]
        for seed in seeds
    ]
    yield rate_row("1 ms a step, two workers and none", pairs, lambda run: run.rate_after(1))


def validation(seeds: list[int]) -> Iterator[Row]:
    """Frames/s with `env.validate` as a share of those without."""
    for name, job in _VALIDATED.items():
        shares = [_share_kept(*job.split(), f"seed={seed}") for seed in seeds]
        yield f"{name}, validation on against off", "", "", spread(shares, ".3f")


def _share_kept(*job: str) -> float:
    """Two learners take the same updates in turn, so that a machine's drift reaches both alike."""
    with learners_for(*[[*job, f"env.validate={x}"] for x in (True, False)]) as learners:
        turns = [[timeit(partial(x.step, 1.0), number=1) for x in learners] for _ in range(25)]
    return statistics.median(off / on for on, off in turns[1:])


BENCHMARKS = (gym_rates, gym_scores, untuned, snake_rays, workers, validation)
