"""`python -m experiments.train env=snake net=roguenet`."""

import os
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig

from envs.registry import make_env
from experiments.command import plain_errors
from experiments.config.compose import PACKAGE, PRIMARY, explained, from_hydra, load_config
from experiments.config.overrides import for_hydra
from experiments.folder import as_yaml


@hydra.main(f"pkg://{PACKAGE}", PRIMARY, version_base="1.3")
def job(composed: DictConfig) -> None:
    """One run, alone or in a sweep."""
    if HydraConfig.get().mode is RunMode.RUN:
        with plain_errors():
            _train(composed)
    else:  # exiting would take the sweep's other jobs along
        _train(composed)


def _train(composed: DictConfig) -> None:
    folder = Path(HydraConfig.get().runtime.output_dir)
    try:
        config = from_hydra(composed, list(HydraConfig.get().overrides.task))
        make_env(config.env.id, config.env.kwargs, 1).close()  # fails before torch's slow import
        from experiments.run import fit

        fit(config, folder=folder)
    finally:
        with suppress(OSError):  # Hydra makes the folder even for a run that never uses it
            folder.rmdir()
            if folder.parent.name == "outputs":
                folder.parent.rmdir()


def main() -> None:
    """Run the command line."""
    arguments = sys.argv[1:]
    if [argument for argument in arguments if "=" not in argument] in (
        ["--cfg", "job"],
        ["-c", "job"],
    ):
        config = load_config([argument for argument in arguments if "=" in argument])
        print(as_yaml(asdict(config)), end="")
        return
    sys.argv[1:] = for_hydra(arguments)
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors come back here, to be put plainly
    try:
        job()
    except HydraException as error:
        raise explained(error) from None


if __name__ == "__main__":
    with plain_errors():
        main()
