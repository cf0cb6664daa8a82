"""Steps any `VecEnv` in worker processes. Frames of any size pass through shared memory."""

import faulthandler
import mmap
import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from envs import children
from envs.batch import Actions, Batch, Bools, Ints
from envs.classes import describe
from envs.episodes import Episodes
from envs.errors import EnvError, UserError
from envs.streams import Keys
from envs.trees import join
from envs.vector import ALL, Picture, Seats, Snapshot, Step, VecEnv, even_slices, slice_snapshot

_BOX_BYTES = 1 << 30  # the most that one message holds; only what is used takes up memory
_CLOSING_SECONDS = 2.0
_KNOCK = b"."  # says that the box holds a message
_FACTS = ("spaces", "lockstep", "checks_itself", "baselines")


class _Packer(pickle.Pickler):
    """Packs small arrays in half the time that their own way takes."""

    def reducer_override(self, x: Any) -> Any:
        if type(x) is np.ndarray and x.dtype.kind in "biuf":
            return np.ndarray, (x.shape, x.dtype.str, bytearray(x.data) if x.size else None)
        return NotImplemented


class _Worker:
    """A process with some of the envs. Whoever holds `lock` may call it, from any forked copy."""

    def __init__(
        self, number: int, envs: slice, make: Callable[[], VecEnv], timeout: float | None
    ) -> None:
        self.envs, self._timeout = envs, timeout
        self._name = f"worker {number}, with envs {envs.start} to {envs.stop - 1},"
        self.lock = multiprocessing.get_context("fork").Lock()
        # Neither has a name, so nothing is left behind however the processes end.
        self._box = mmap.mmap(-1, _BOX_BYTES)
        self._last_words = tempfile.TemporaryFile()  # noqa: SIM115
        self.pid, self.link = children.fork(lambda link: self._serve(make, link), own_group=True)

    def send(self, method: str, *arguments: Any) -> None:
        """Start a call."""
        self._write((method, arguments))
        with suppress(OSError):  # `receive` will say why
            os.write(self.link.fileno(), _KNOCK)

    def receive(self) -> Any:
        """Its result."""
        with suppress(ConnectionError):
            if os.read(self.link.fileno(), 1):
                if isinstance(result := self._read(), UserError):
                    raise result
                return result
        raise EnvError(f"{self._name} {self._fate()}")

    def end(self) -> None:
        """Kill it if it is still there."""
        children.end(self.pid, self.link)
        self._box.close()
        self._last_words.close()

    def _serve(self, make: Callable[[], VecEnv], link: Connection) -> None:
        faulthandler.enable(self._last_words)
        built: list[VecEnv] = []

        def build() -> dict[str, Any]:
            built.append(make())
            return {name: getattr(built[0], name) for name in _FACTS}

        self._answer(link, build, ())
        while os.read(children.wait_for([link]).fileno(), 1):
            method, arguments = self._read()
            self._answer(link, getattr(built[0], method), arguments)

    def _answer(self, link: Connection, call: Callable[..., Any], arguments: Sequence[Any]) -> None:
        if self._timeout:  # its thread needs no interpreter lock, so any hang is caught
            faulthandler.dump_traceback_later(self._timeout, file=self._last_words, exit=True)
        try:
            self._write(call(*arguments))
        except UserError as error:
            self._write(error)
        except (Exception, SystemExit) as error:
            self._write(EnvError(f"{self._name} failed:\n{describe(error)}"))
        if self._timeout:
            faulthandler.cancel_dump_traceback_later()
        sys.stdout.flush()
        os.write(link.fileno(), _KNOCK)

    def _write(self, message: Any) -> None:
        self._box.seek(0)
        try:
            _Packer(self._box, pickle.HIGHEST_PROTOCOL).dump(message)
        except ValueError:
            limit = f"the limit of {_BOX_BYTES >> 30} GiB"
            raise EnvError(f"{self._name} shows more than {limit}: use more workers") from None

    def _read(self) -> Any:
        return pickle.loads(self._box)

    def _fate(self) -> str:
        text = os.pread(self._last_words.fileno(), 1 << 16, 0).decode(errors="replace")
        stack = text.partition(f'  File "{__file__}"')[0].rstrip()
        if text.startswith("Timeout"):
            where = stack.partition("\n")[2]
            return f"took longer than env.timeout={self._timeout:g} s. It was at:\n{where}"
        how = ""
        with suppress(
            ChildProcessError, AttributeError
        ):  # only its parent can ask, and not on macOS
            if status := os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT):
                code, exited = status.si_status, status.si_code == os.CLD_EXITED
                how = f" with exit code {code}" if exited else f" on {signal.Signals(code).name}"
        return f"ended its process{how}\n{stack}".rstrip()


class Workers(VecEnv):
    """Each worker builds and keeps its own envs, so they need not survive a fork or a pickle."""

    divisible = True

    def __init__(
        self,
        make: Callable[[slice], VecEnv],
        num_envs: int,
        count: int,
        *,
        players: int = 1,
        timeout: float | None = None,
    ) -> None:
        """`make` builds a slice of the envs."""
        self.num_envs, self.players = num_envs, players
        self._workers: list[_Worker] = []
        try:
            for number, envs in enumerate(even_slices(num_envs, count, players)):
                self._workers.append(_Worker(number, envs, lambda: make(envs), timeout))  # noqa: B023
            vars(self).update(self._gather(self._workers)[0])
        except BaseException:
            self.close()
            raise
        self._actors = {name: np.zeros(num_envs, np.int64) for name in self.spaces.actions}

    def reset(self, seeds: Keys, envs: slice = ALL) -> Batch:
        return self._noted(self._call("reset", envs, lambda part: (seeds[part],)), envs)

    def step(self, actions: Actions, envs: slice = ALL) -> Step:
        def own(part: slice) -> tuple[Actions]:
            return (
                {name: x[_rows(self._actors[name][envs], part)] for name, x in actions.items()},
            )

        steps: list[Step] = self._call("step", envs, own)
        reward, training_reward, terminated, truncated = join([step[1:5] for step in steps])
        finals = [step.final for step in steps if step.final is not None]
        return Step(
            self._noted([step.obs for step in steps], envs),
            reward,
            training_reward,
            terminated,
            truncated,
            join(finals) if finals else None,
            _join_figures([(step.metrics, step.final.size) for step in steps if step.final]),
            join([step.idle for step in steps]),
        )

    def observe(self, envs: slice = ALL) -> Batch:
        return self._noted(self._call("observe", envs), envs)

    def snapshot(self, envs: slice = ALL) -> Snapshot:
        return join(self._call("snapshot", envs))  # type: ignore[no-any-return]

    def restore(self, snapshot: Snapshot) -> Bools:
        parts = [worker.envs for worker in self._workers]
        lost = self._ask("restore", {w: (slice_snapshot(snapshot, w.envs),) for w in self._workers})
        self.observe()
        return np.concatenate(
            [
                np.zeros(p.stop - p.start, bool) if x is None else x
                for x, p in zip(lost, parts, strict=True)
            ]
        )

    def seats(self, envs: slice = ALL) -> Seats:
        return super().seats(envs)._replace(moves=join(self._call("seats", envs)).moves)

    def figures(self, envs: slice = ALL) -> Episodes:
        sizes = [part.stop - part.start for _, part, _ in self._shares(envs)]
        return _join_figures(list(zip(self._call("figures", envs), sizes, strict=True)))

    def scripted(self, name: str, envs: slice = ALL) -> Actions:
        return join(self._call("scripted", envs, lambda _: (name,)))  # type: ignore[no-any-return]

    def configure(self, settings: Mapping[str, Any]) -> None:
        for worker in self._workers:  # in turn, so that a refusal leaves no answer unread
            self._ask("configure", {worker: (settings,)})

    def render(self, env: int) -> Picture | None:
        ((worker, _, own),) = self._shares(slice(env, env + 1))
        return self._ask("render", {worker: (own.start,)})[0]  # type: ignore[no-any-return]

    def close(self) -> None:
        workers, self._workers = self._workers, []
        idle = [worker for worker in workers if worker.lock.acquire(block=False)]
        for worker in idle:
            worker.send("close")
        for worker in idle:
            worker.link.poll(_CLOSING_SECONDS)
        for worker in workers:
            worker.end()

    def _shares(self, envs: slice) -> list[tuple[_Worker, slice, slice]]:
        """The workers that hold some envs, each with its part of those, and of its own."""
        first, last, _ = envs.indices(self.num_envs)
        spans = [(w, max(first, w.envs.start), min(last, w.envs.stop)) for w in self._workers]
        return [
            (w, slice(a - first, b - first), slice(a - w.envs.start, b - w.envs.start))
            for w, a, b in spans
            if a < b
        ]

    def _call(
        self, method: str, envs: slice, leading: Callable[[slice], tuple[Any, ...]] = lambda _: ()
    ) -> list[Any]:
        return self._ask(method, {w: (*leading(part), own) for w, part, own in self._shares(envs)})

    def _ask(self, method: str, arguments: Mapping[_Worker, tuple[Any, ...]]) -> list[Any]:
        with ExitStack() as stack:
            for worker, own in arguments.items():  # always in one order, so locks cannot deadlock
                stack.enter_context(worker.lock)
                worker.send(method, *own)
            return self._gather(list(arguments))

    @staticmethod
    def _gather(workers: Sequence[_Worker]) -> list[Any]:
        """Each one's result. A failure is raised at once, whatever the others are doing."""
        results, waiting = {}, {worker.link: worker for worker in workers}
        while waiting:
            link = children.wait_for(waiting, eagerly=False)  # they may need this core
            results[link] = waiting.pop(link).receive()
        return [results[worker.link] for worker in workers]

    def _noted(self, parts: list[Batch], envs: slice) -> Batch:
        """The whole batch, after noting how its actions will share out."""
        batch: Batch = join(parts)
        for name, choice in batch.choices.items():
            self._actors[name][envs] = choice.actors.counts
        return batch


def _rows(counts: Ints, frames: slice) -> slice:
    listed = counts.tolist()
    return slice(sum(listed[: frames.start]), sum(listed[: frames.stop]))


def _join_figures(parts: Sequence[tuple[Mapping[str, Any], int]]) -> Episodes:
    """From each part's figures and its number of episodes. NaN marks those that lack a figure."""
    names = {name: None for figures, _ in parts for name in figures}
    return {
        name: np.concatenate([figures.get(name, np.full(size, np.nan)) for figures, size in parts])
        for name in names
    }
