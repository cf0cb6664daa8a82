# Muon for the blocks' matrices, at muon_lr, and AdamW for the rest.
kind: muon
