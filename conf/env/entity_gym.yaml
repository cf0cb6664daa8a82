# A class written for entity-gym: add env.id=my_module:MyEnv.
kind: entity_gym
id: null
