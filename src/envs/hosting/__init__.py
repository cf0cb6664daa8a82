"""Other people's envs behind the `VecEnv` contract."""
