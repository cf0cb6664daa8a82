id: bandit
