id: chess
