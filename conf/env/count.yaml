id: count
kwargs:
  masked_choices: 10
