kind: adamw
