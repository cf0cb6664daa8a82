"""What DQN and MuZero share: a buffer of past frames, and the rhythm of filling and using it."""
