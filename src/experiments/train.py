"""`python -m experiments.train env=snake net=roguenet`."""

import os
import sys
from contextlib import suppress
from dataclasses import asdict

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.errors import CompactHydraException
from hydra.types import RunMode
from omegaconf import DictConfig

from envs.errors import UserError
from envs.registry import make_env
from experiments.command import plain_errors
from experiments.config.compose import PACKAGE, PRIMARY, for_hydra, from_hydra, load_config


@hydra.main(f"pkg://{PACKAGE}", PRIMARY, version_base="1.3")
def job(composed: DictConfig) -> None:
    """One run, alone or in a sweep."""
    if HydraConfig.get().mode is RunMode.RUN:
        with plain_errors():
            _train(composed)
        return
    try:
        _train(composed)
    except UserError as error:  # exiting would take the sweep's other jobs along
        raise CompactHydraException(f"error: {error}") from None


def _train(composed: DictConfig) -> None:
    folder = HydraConfig.get().runtime.output_dir
    try:
        config = from_hydra(composed, list(HydraConfig.get().overrides.task))
        make_env(config.env.id, config.env.kwargs, 1).close()  # fails before torch's slow import
        from experiments.run import fit  # noqa: PLC0415

        fit(config, folder=folder)
    finally:
        with suppress(OSError):
            os.rmdir(folder)  # noqa: PTH106 (Hydra makes it even for a run that never starts)


def main() -> None:
    """Run the command line."""
    arguments = sys.argv[1:]
    options = [argument for argument in arguments if "=" not in argument]
    with plain_errors():
        if options in (["--cfg", "job"], ["-c", "job"]):
            config = load_config([argument for argument in arguments if "=" in argument])
            print(yaml.safe_dump(asdict(config), sort_keys=False, allow_unicode=True), end="")
        else:
            sys.argv[1:] = for_hydra(arguments)
            job()


if __name__ == "__main__":
    main()
