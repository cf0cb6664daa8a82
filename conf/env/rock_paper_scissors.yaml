id: rock_paper_scissors
kwargs:
  cheat: false
