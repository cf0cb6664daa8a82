import numpy as np
import pytest

from envs.streams import fold, keys_for, to_unit


def test_fold_gives_splitmix64s_published_outputs():
    outputs = fold(np.uint64(1234567), np.arange(3, dtype=np.uint64))
    assert outputs.tolist() == [6457827717110365317, 3203168211198807973, 9817491932198370423]


def test_seeds_streams_and_envs_share_no_keys():
    keys = [keys_for(seed, stream, 1000) for seed in range(5) for stream in ("env", "act")]
    assert len(np.unique(keys)) == 10_000
    assert np.histogram(to_unit(np.ravel(keys)), 5, (0, 1))[0] == pytest.approx(
        [2000] * 5, rel=0.08
    )


def test_a_key_follows_the_global_index_of_its_env():
    assert keys_for(3, "env", 2, first=5).tolist() == keys_for(3, "env", 7)[5:].tolist()
