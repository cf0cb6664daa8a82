"""TRL's GRPOTrainer on a list of prompts. Its argument is a job, as JSON."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import transformers
import trl
from datasets import Dataset
from peft import LoraConfig


class Clock(transformers.TrainerCallback):
    """Writes a line for each step, as Ennead does."""

    def __init__(self, games: int) -> None:
        self._games, self._started = games, time.perf_counter()

    def on_step_end(self, _args: Any, state: Any, _control: Any, **_: Any) -> None:
        line = {"step": state.global_step * self._games}
        with Path("metrics.jsonl").open("a") as file:
            print(json.dumps(line | {"seconds": time.perf_counter() - self._started}), file=file)


def main(job: dict[str, Any]) -> None:
    """Train, with the length of a reply's text as its reward."""
    games = job["groups"] * job["size"]
    arguments = trl.GRPOConfig(
        output_dir=".", use_cpu=True, bf16=False, report_to="none", save_strategy="no",
        max_steps=job["updates"], num_generations=job["size"], shuffle_dataset=False,
        # Its leanest way, which on a CPU is also faster than whole groups without checkpointing.
        per_device_train_batch_size=1, gradient_accumulation_steps=games,
        max_completion_length=job["length"], temperature=0.9, beta=0.1, loss_type="grpo",
        activation_checkpointing=True, seed=job["seed"],
    )  # fmt: skip
    trl.GRPOTrainer(
        job["model"],
        lambda completions, **_: [float(len(x[0]["content"])) for x in completions],
        arguments,
        train_dataset=Dataset.from_list(
            [{"prompt": [{"role": "user", "content": x}]} for x in job["prompts"]]
        ),
        peft_config=LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"),
        callbacks=[Clock(games)],
    ).train()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
