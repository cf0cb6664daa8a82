"""Trains an agent.

    python -m experiments.train env=snake net=roguenet    the main job
    python -m experiments.train env=gymnasium env.id=Acrobot-v1
    python -m experiments.train env=custom env.id=my_module:MyEnv
    python -m experiments.train env=chess algo=grpo net=lm
    python -m experiments.train optim.lr=1e-3 seed=2      change any key
    python -m experiments.train env=snake --cfg job       show every key as it will run
    python -m experiments.train resume=RUN                go on with a run folder
    python -m experiments.train env=xor init_from=RUN     start a new run from its network
    python -m experiments.train config=RUN seed=2         run a saved config again
    python -m experiments.train -m seed=1,2,3             one run for each value, in parallel
    python -m experiments.train sweep=lr env=xor          a sweep from multirun/sweep/
    python -m experiments.train --config-dir mine ...     add options and recipes of your own
    python -m experiments.train track=true                also log to Weights & Biases

Each env brings its own tuned recipe, and recipe=none leaves the plain defaults. Hydra's own flags
are under --hydra-help. The options of each group, as in group=option:
"""

import argparse
import faulthandler
import os
import re
import sys
import textwrap
from contextlib import chdir, suppress
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from envs.errors import UserError, require
from experiments.command import plain_errors
from experiments.config.compose import explained, from_hydra, load_config
from experiments.config.overrides import SECTIONS, for_hydra
from experiments.config.own import PACKAGE, PRIMARY, own_folder
from experiments.folder import as_yaml
from experiments.wording import printable_lines


@hydra.main(f"pkg://{PACKAGE}", PRIMARY, version_base="1.3")
def job(composed: DictConfig) -> None:
    """One run, alone or in a sweep."""
    if HydraConfig.get().mode is RunMode.RUN:
        with plain_errors():
            _train(composed)
        return
    try:
        _train(composed)
    except UserError as error:  # exiting would take the other jobs along; Hydra waits for them
        print(printable_lines(f"job {HydraConfig.get().job.num} failed: {error}"), file=sys.stderr)
        raise


def _train(composed: DictConfig) -> None:
    launch = HydraConfig.get()
    folder = Path(launch.runtime.output_dir)
    is_named = "hydra.run.dir" in str(launch.overrides.hydra)
    try:
        with chdir(launch.runtime.cwd):
            config = from_hydra(composed, list(launch.overrides.task))
        from experiments.run import fit

        # Hydra named the folder before any saved config or recipe had its say.
        is_apt = "config" not in composed and config.data_dir == composed.data_dir
        is_apt |= launch.mode is not RunMode.RUN
        fit(config, folder=folder if is_named or (is_apt and not config.resume) else None)
    finally:
        with suppress(OSError):  # Hydra makes the folder even for a run that never uses it
            folder.rmdir()
            if folder.parent.name == "outputs":
                folder.parent.rmdir()


def _show_help() -> None:
    print(__doc__)
    for group in SECTIONS:
        names = sorted(
            f.name.removesuffix(".yaml") for f in files(PACKAGE).joinpath(group).iterdir()
        )
        print(textwrap.fill(f"    {group}: {', '.join(names)}", 100, subsequent_indent=" " * 8))


def main() -> None:
    """Run the command line."""
    overrides = [x for x in sys.argv[1:] if re.match(r"~|[^-].*=", x, re.DOTALL)]
    flags = [x for x in sys.argv[1:] if x not in overrides]
    parser = argparse.ArgumentParser(
        "python -m experiments.train", add_help=False, allow_abbrev=False
    )
    parser.add_argument("--cfg", "-c")
    parser.add_argument("--config-dir", "-cd")
    parser.add_argument("--config-name", "-cn", "--config-path", "-cp", dest="primary")
    known, others = parser.parse_known_args(flags)
    require(not known.primary, "name a config with config=FILE, or a folder with --config-dir")
    if {"-h", "--help"} & set(flags):
        _show_help()
    elif "TORCHELASTIC_RUN_ID" in os.environ and os.environ["RANK"] != "0":
        from experiments.ranks import Ranks
        from experiments.run import follow_leader

        follow_leader(Ranks())  # which needs no arguments, and none of the leader's files
    elif known.cfg in ("job", "all"):  # Hydra's own would leave out the recipe
        is_plain = known.cfg == "job" and {*others} <= {"--resolve"}
        require(is_plain, "use --cfg job or --cfg hydra, with no flag but --config-dir")
        print(as_yaml(asdict(load_config(overrides, config_dir=known.config_dir))), end="")
    else:
        if known.config_dir:
            own_folder(known.config_dir)
        sys.argv[1:] = [*for_hydra(overrides), *flags]  # Hydra wants overrides side by side
        os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors come back here, to be put plainly
        # Since Python 3.14 argparse refuses the lazy help text of one of Hydra 1.3's flags.
        argparse.ArgumentParser._check_help = lambda *_: None  # type: ignore[attr-defined]
        try:
            job()
        except (HydraException, OmegaConfBaseException) as error:
            raise explained(error) from None


if __name__ == "__main__":
    faulthandler.enable()  # an env that crashes the interpreter still says where
    with plain_errors():
        main()
