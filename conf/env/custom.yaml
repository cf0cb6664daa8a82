# Your own class: add env.id=my_module:MyEnv, or give it to experiments.fit.
kind: custom
id: null
