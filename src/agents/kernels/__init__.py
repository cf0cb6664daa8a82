"""The hot operations of RogueNet: a plain twin, and fused versions for CPU and CUDA."""
