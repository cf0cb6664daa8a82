id: bandit
kwargs: {}
