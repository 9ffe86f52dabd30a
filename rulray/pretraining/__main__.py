"""The command that makes the weights."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import safetensors.torch
import torch
import typer

from rulray.models.pretrained.weights import SHIPPED, as_stored
from rulray.pretraining.loop import Pretraining

REPORT_EVERY = 250  # steps


def pretrain(
    output: Annotated[Path, typer.Option(help="Where to write the weights.")] = SHIPPED,
    seed: int = 0,
    steps: Annotated[int, typer.Option(min=1)] = 4000,
    seconds: Annotated[float, typer.Option(help="Pause after this long. The same command goes on.")] = np.inf,
) -> None:
    """Pretrain the network that answers from a few failures, on simulated fleets alone."""
    if not hasattr(torch.optim, "Muon"):
        raise SystemExit("Pretraining needs torch 2.9 or later. Upgrade torch.")
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # chances that are all but zero would slow a CPU down
    gpu, began, losses = torch.cuda.is_available(), time.monotonic(), []
    run = Pretraining(seed, steps, torch.device("cuda" if gpu else "cpu"))
    checkpoint = output.with_suffix(".checkpoint")
    if checkpoint.exists():
        run.restore(checkpoint)
    # One core simulates about as fast as another learns.
    for loss in run.run(workers=min(os.cpu_count() or 1, 8) if gpu else 1):
        losses.append(loss)
        paused = time.monotonic() - began > seconds and run.step < steps
        if paused or run.step % REPORT_EVERY == 0:
            run.save(checkpoint)
            print(f"step {run.step} of {steps}, loss {np.mean(losses[-REPORT_EVERY:]):.3f}", flush=True)
        if paused:
            return
    output.write_bytes(safetensors.torch.save(as_stored(run.network)))
    checkpoint.unlink(missing_ok=True)
    print(f"Wrote {output}.")


if __name__ == "__main__":
    typer.run(pretrain)
