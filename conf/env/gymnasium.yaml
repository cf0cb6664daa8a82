# Add env.id=CartPole-v1, or env.id=my_module:MyEnv-v0 if a module registers it.
kind: gymnasium
id: null
