from dataclasses import asdict
from importlib.resources import files
from pathlib import Path

import pytest
import yaml

from envs.errors import ConfigError
from envs.registry import BUILT_IN, default_kwargs, make_env
from experiments import load_config
from experiments.config import reference
from experiments.config.schema import TrainConfig

CONF = Path(str(files("experiments.conf")))
OPTIONS = sorted(
    f"{path.parent.name}={path.stem}"
    for path in CONF.glob("*/*.yaml")
    if path.parent.name != "recipe" and path.stem != "custom"
)


@pytest.mark.parametrize("option", OPTIONS)
def test_every_option_fits_the_schema_and_beats_the_recipe(option):
    group, name = option.split("=")
    text = (CONF / group / f"{name}.yaml").read_text()
    written = yaml.safe_load(text) if "@package _global_" in text else {group: yaml.safe_load(text)}
    config = asdict(load_config([option, *["env=chess"] * (option == "net=lm")]))
    for section, values in written.items():
        assert config[section] == (values and config[section] | values)


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_env_has_a_recipe_and_lists_its_true_defaults(name):
    config = load_config([f"env={name}"])
    assert config.env.kwargs == default_kwargs(name)
    assert config.rollout != TrainConfig().rollout or config.optim != TrainConfig().optim
    assert load_config([f"env.id={name}"]) == config


def test_without_a_recipe_the_schemas_defaults_are_left():
    config = load_config(["recipe=none"])
    assert config == TrainConfig(env=config.env)


def test_the_main_job_uses_gae_value_clipping_and_the_kl_stop():
    config = load_config(["env=snake", "net=roguenet"])
    assert config == load_config()
    assert config.ppo.gae and config.ppo.clip_vloss and config.ppo.target_kl


def test_numbers_and_text_keep_their_type():
    config = load_config(["optim.lr=1e-5", "total_timesteps=1e6", "ppo.gamma=1", "name=1e3"])
    values = config.optim.lr, config.total_timesteps, config.ppo.gamma, config.name
    assert [(type(v), v) for v in values] == [(float, 1e-5), (int, 10**6), (float, 1), (str, "1e3")]
    assert load_config(["name=déjà vu", "seed=0"]).name == "déjà vu"


def test_optional_sections_are_set_by_key_or_as_a_whole():
    whole = load_config(["net.relpos_encoding={extent:[3,3],position_features:[x,y]}"])
    keys = ["net.relpos_encoding.extent=[3,3]", "net.relpos_encoding.position_features=[x,y]"]
    assert whole.net.relpos_encoding == load_config(["recipe=none", *keys]).net.relpos_encoding
    assert load_config(["vf_net.d_model=64"]).vf_net.d_model == 64
    assert load_config(["net@vf_net=roguenet_large"]).vf_net.d_model == 128
    assert load_config(["net.relpos_encoding=null"]).net.relpos_encoding is None
    assert load_config(["eval=null"]).eval is load_config(["eval=none"]).eval is None
    assert load_config(["eval.env.kwargs.grid_size=30"]).eval.env.kwargs["grid_size"] == 30


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("optim.lrr=1", "unknown key 'optim.lrr'. Did you mean optim.lr?"),
        ("+optim.lrr=1", "unknown key 'optim.lrr'"),
        ("++sead=1", "Did you mean seed?"),
        ("env=snak", "snake"),
        ("recipe=snak", "recipe/snak"),
        ("env.kwargs.grid_sizee=3", "Did you mean env.kwargs.grid_size?"),
        ("eval.env.kwargs.grid_size=3", "eval.env.kwargs: grid_size must be"),
        ("env=bandit net.pooling=mean", "n_layer is 0"),
        ("net.relpos_encoding.scale=1e-40", "scale must be from"),
        ("algo=a3c", "algo must be one of ppo"),
        ("total_timesteps=1.5", "total_timesteps must be a whole number, not 1.5"),
        ("total_timesteps=inf", "total_timesteps must be a whole number"),
        ("total_timesteps=10", "total_timesteps=10 is less than a rollout"),
        ("cuda=2", "cuda must be true or false"),
        ("seed=true", "seed must be a whole number"),
        ("seed=-1", "seed must be from 0"),
        ("optim.lr=nan", "optim: lr must be at least 0, not nan"),
        ("optim.lr=null", "optim.lr must be a number"),
        ("optim.lr=${nothing}", "optim.lr"),
        ("optim.bs=1e6", "optim.bs=1000000 exceeds a rollout"),
        ("optim.micro_bs=1e6", "micro_bs=1000000 cannot exceed bs"),
        ("ppo.gamma=1.5", "ppo: gamma must be from 0 to 1"),
        ("net.n_head=5", "net: n_head=5 must divide d_model"),
        ("vf_net.n_head=5", "vf_net: n_head=5"),
        ("net.pooling=mean", "set relpos_encoding=null"),
        ("net.relpos_encoding.extent=[1]", "net.relpos_encoding: extent must have 2 entries"),
        ("net.relpos_encoding.extent=[9999,9999]", "buckets"),
        ("net.relpos_encoding.interpolate=true", "interpolate needs radial"),
        ("net.translation.position_features=[x]", "net.translation.reference_entity must be set"),
        ("rollout.num_envs=1e9", "num_envs must be from 1 to"),
        ("cuda=false device=cuda", "cuda=false contradicts device=cuda"),
        ("device=gpu", "device must be auto, cpu"),
        ("threads=many", "threads must be a whole number or auto"),
        ("ppo.gae=false ppo.gae_lambda=0.9", "ppo.gae_lambda has no effect here, as gae is false"),
        ("optim=adamw optim.muon_lr=0.1", "optim.muon_lr has no effect"),
        ("net=roguenet_pooling net.n_head=2", "net.n_head has no effect"),
        ("device=cpu cuda_graphs=true", "cuda_graphs has no effect"),
        ("optim=3", "optim=3 must name an option of optim"),
        ("eval=False", "eval=False must name an option of eval"),
        ("env=chess env.kwargs={coaching:false,coaching_fee:3}", "coaching_fee has no effect"),
        ("eval=none eval.episodes=5", "eval=none contradicts eval.episodes"),
        ("env=snake env.id=multi_snake", "env=snake contradicts env=multi_snake"),
    ],
)
def test_bad_settings_are_refused_by_name(overrides, message):
    with pytest.raises(ConfigError) as refusal:
        load_config(overrides.split())
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("snake", {"grid": 9}, "Did you mean env.kwargs.grid_size?"),
        ("snake", {"num_envs": 9}, "unknown key 'env.kwargs.num_envs'"),
        ("snake", {"grid_size": 9.5}, "env.kwargs.grid_size must be a whole number"),
        ("snake", {"grid_size": 3}, "env.kwargs: grid_size must be from 4 to 256"),
        ("snake", {"walls": "yes"}, "env.kwargs.walls must be true or false"),
        ("multi_snake", {"board_size": 3}, "board_size=3 has no room"),
    ],
)
def test_env_kwargs_are_checked_against_the_constructor(name, kwargs, message):
    with pytest.raises(ConfigError, match=message):
        make_env(name, kwargs, 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_config_is_plain_data_however_it_was_saved(tmp_path, encoding):
    config = load_config(["optim.lr=1e-5"])
    config.name = "${oc.env:HOME}"
    text = yaml.safe_dump(asdict(config)).replace("1.0e-05", "1e-5")
    (tmp_path / "config.yaml").write_text(text, encoding, newline="\r\n")
    assert load_config(tmp_path) == config
    assert load_config(tmp_path / "config.yaml", ["seed=7"]).seed == 7


def test_the_manual_lists_every_key_with_its_default_and_meaning():
    assert (Path(__file__).parents[2] / "docs/config.md").read_text().endswith(reference.table())
    assert "|  |" not in reference.table()
