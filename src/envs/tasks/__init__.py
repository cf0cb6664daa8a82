"""Small tasks from entity-gym, each of which tests one ability of a network."""
