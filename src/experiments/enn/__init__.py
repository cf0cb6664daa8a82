"""Reads what enn-trainer and rogue-net wrote."""
