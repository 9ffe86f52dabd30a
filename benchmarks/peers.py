"""What rulray is compared with: LightGBM on rolling features, and the usual windowed DCNN in plain PyTorch."""

import time

import numpy as np
import torch
from torch import nn

WINDOW = 20


def rolling_features(z, lives, readings):
    """[readings, features]: each sensor's means over 5, 15 and 45 readings less its baseline, the baseline, age."""
    sums = np.pad(np.cumsum(np.nan_to_num(z), 1, dtype=float), ((0, 0), (1, 0)))
    first, stop = lives.offsets[lives.life[readings]], readings + 1

    def mean(start, stop):
        return (sums[:, stop] - sums[:, start]) / (stop - start)

    baseline = mean(first, np.minimum(first + 30, stop))
    levels = [mean(np.maximum(stop - span, first), stop) - baseline for span in (5, 15, 45)]
    return np.vstack([*levels, baseline, lives.age[readings]]).T


def train_lightgbm(z, lives, cap, seed=0):
    import lightgbm

    settings = {"learning_rate": 0.04, "num_leaves": 15, "min_data_in_leaf": 80, "feature_fraction": 0.4}
    features = rolling_features(z, lives, np.arange(z.shape[1]))
    data = lightgbm.Dataset(features, np.minimum(lives.remaining, cap))
    return lightgbm.train(settings | {"seed": seed, "num_threads": 1, "verbose": -1}, data, 400)


def windowed_dcnn(sensors):
    """Takes [batch, sensors, WINDOW]."""
    layers = []
    for inputs, width in ((sensors, 32), (32, 64)):
        for size in (inputs, width):
            layers += [nn.Conv1d(size, width, 3, padding=1), nn.BatchNorm1d(width), nn.ReLU()]
        layers += [nn.MaxPool1d(2), nn.Dropout(0.5)]
    dense = [nn.Linear(64 * WINDOW // 4, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 1)]
    return nn.Sequential(*layers, nn.Flatten(), *dense, nn.Softplus())


def train_windowed_dcnn(z, lives, cap, epochs=30, device="cpu", batch_size=32, steps=None):
    """Rows a second, with Adam on windows cut from readings resident on the device. `steps` ends an epoch early."""
    ends = torch.tensor(np.flatnonzero(lives.position >= WINDOW - 1), device=device)
    x, back = torch.tensor(z.T, device=device).contiguous(), torch.arange(1 - WINDOW, 1, device=device)
    y = torch.tensor(np.minimum(lives.remaining, cap), dtype=torch.float32, device=device)
    network = windowed_dcnn(len(z)).to(device)
    optimizer, began, rows = torch.optim.Adam(network.parameters()), time.monotonic(), 0
    for _ in range(epochs):
        for batch in ends[torch.randperm(len(ends), device=device)].split(batch_size)[:steps]:
            optimizer.zero_grad()
            nn.functional.mse_loss(network(x[batch[:, None] + back].mT)[:, 0], y[batch]).backward()
            optimizer.step()
            rows += len(batch)
    next(network.parameters()).cpu()  # waits for the device
    return rows / (time.monotonic() - began)
