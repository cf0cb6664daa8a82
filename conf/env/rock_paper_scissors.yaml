id: rock_paper_scissors
