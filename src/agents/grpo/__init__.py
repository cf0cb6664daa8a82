"""GRPO and its relatives, for language models on text tasks."""
