"""Trains a model in isotrain.   [mpirun -np 2] in_isotrain.py MODEL FOLDER LAYOUT"""

import sys
from pathlib import Path

from job import BATCH, GRAIN, STEPS, batch_of, loader, model_of, rate_of
from safetensors.torch import save_file

import isotrain

OPTIMIZERS = {
    "resnet": {"opt": "sgd", "momentum": 0.9, "weight_decay": 5e-4},
    "vit": {"opt": "adamw", "weight_decay": 0.05},
}


def main(name: str, out: str, layout: str) -> None:
    model, data = model_of(name), loader()
    session = isotrain.Session.from_torch(
        model,
        batch_of(data, 0)[0],
        batch_size=BATCH,
        grain=GRAIN,
        layout=layout,
        **OPTIMIZERS[name],
    )
    for step in range(STEPS):
        session.step(*batch_of(data, step), lr=rate_of(name, step))
    Path(out).mkdir(parents=True, exist_ok=True)
    session.write_log(Path(out, "log.h5"))
    weights = session.state_dict()
    if isotrain.is_root():
        parameters = {name: weights[name].contiguous() for name, _ in model.named_parameters()}
        save_file(parameters, Path(out, "model.safetensors"))


if __name__ == "__main__":
    main(*sys.argv[1:])
