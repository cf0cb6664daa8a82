"""Networks and learners in PyTorch. Config modules here import without torch."""
