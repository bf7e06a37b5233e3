"""The scripts that npopt is measured against: one Lightning fit a trial, under Optuna, logged to MLflow.

    python benchmarks/baseline.py ordinary|tuned TRIALS [KEY=VALUE ...]

Both train npopt's network with npopt's recipe, and measure it with npopt's own estimator, so the work is
the same. They print the time at which each trial ended and its ΔP_D.
"""

import json
import logging
import multiprocessing
import os
import sys
import time
import warnings

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

import loky
import numpy as np
import optuna
import pytorch_lightning as pl
import torch
from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from npopt.measurement.bench import Bench
from npopt.scenarios import build_scenario
from npopt.settings.reading import load_study, parse_override
from npopt.study.preparation import exact_problem
from npopt.study.search_space import from_unit
from npopt.theory.objective import objective_at
from npopt.training.mlp.initial import initial_layers
from npopt.training.mlp.module import ACTIVATIONS

TRACKING_URI = "sqlite:///baseline.db"


class Detector(pl.LightningModule):
    def __init__(self, settings, point, seed, tuned):
        super().__init__()
        self.settings, self.tuned = settings, tuned
        modules = []
        for layer in initial_layers(settings, settings.scenario.n, point, seed):
            linear = nn.Linear(len(layer) - 1, layer.shape[1])
            linear.load_state_dict({"weight": torch.tensor(layer[:-1].T), "bias": torch.tensor(layer[-1])})
            modules += [linear, ACTIVATIONS[settings.network.activation]()]
        self.net = nn.Sequential(*modules[:-1], nn.Flatten(0))

    def training_step(self, batch):
        loss = nn.functional.mse_loss(self.net(batch[0]), batch[1])
        if not self.tuned:
            self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        training = self.settings.training
        adam = torch.optim.Adam(self.parameters(), fused=self.tuned or None)
        cycle = torch.optim.lr_scheduler.OneCycleLR(adam, training.learning_rate, training.steps, cycle_momentum=False)
        return [adam], [{"scheduler": cycle, "interval": "step"}]


def fit(settings, point, seed, tuned):
    """A scorer in the scenario's own units."""
    steps, batch, snr = settings.training.steps, settings.training.batch_size, 10 ** (point.tsnr_db / 10)
    rng, scale = torch.Generator().manual_seed(seed), (1 + point.p_h1 * snr) ** -0.5
    labels = ((torch.arange(batch) + torch.rand(steps, 1, generator=rng)) / batch < point.p_h1).float()
    inputs = torch.randn(steps, batch, settings.scenario.n, generator=rng)
    inputs *= (scale * (1 + snr * labels).sqrt())[..., None]
    targets = point.t_h0 + point.span * labels
    if tuned:
        batches, options = zip(inputs, targets, strict=True), {"barebones": True}
    else:
        batches = DataLoader(TensorDataset(inputs.flatten(0, 1), targets.flatten()), batch)
        options = {
            "logger": False,
            "enable_checkpointing": False,
            "enable_progress_bar": False,
            "enable_model_summary": False,
        }
    model = Detector(settings, point, seed, tuned)
    pl.Trainer(accelerator="cpu", max_epochs=1, **options).fit(model, batches)

    @torch.inference_mode()
    def score(z):
        return torch.cat([model.net(part * scale) for part in torch.from_numpy(z).split(2048)]).numpy()

    return score


def open_study(tuned):
    journal = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend("baseline.journal"))
    storage = journal if tuned else "sqlite:///optuna.db"
    directions = ["minimize", "minimize"]
    return optuna.create_study(storage=storage, study_name="b", directions=directions, load_if_exists=True)


def work(settings, trials, tuned):
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    if tuned:
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)
    problem, client, measuring = exact_problem(settings), MlflowClient(TRACKING_URI), settings.measurement
    scenario, pfa = build_scenario(settings.scenario), settings.operating_point.pfa
    bench = Bench(scenario, pfa, problem.snr_db, measuring.samples, measuring.precision, 0).keep_samples()

    def objective(trial):
        point = from_unit(settings.space, {name: trial.suggest_float(name, 0, 1) for name in settings.space.searched()})
        pd = bench.measure(fit(settings, point, trial.number, tuned)).pd
        values = objective_at(problem.optimum, point), problem.optimum.pd(problem.snr_db).value - pd.value
        run_id = client.create_run("0").info.run_id
        metrics = [Metric(name, value, 0, 0) for name, value in zip(("sensitivity", "delta_pd"), values, strict=True)]
        client.log_batch(run_id, metrics, [Param(name, str(value)) for name, value in point.parameters().items()])
        client.set_terminated(run_id)
        print(json.dumps({"pid": os.getpid(), "ended_s": time.time(), "delta_pd": values[1]}), flush=True)
        return values

    open_study(tuned).optimize(objective, trials)


if __name__ == "__main__":
    is_tuned, total = sys.argv[1] == "tuned", int(sys.argv[2])
    chosen = load_study("paper", dict(map(parse_override, sys.argv[3:]))).cells[0].settings
    logging.disable(logging.CRITICAL)
    MlflowClient(TRACKING_URI).search_experiments()
    open_study(is_tuned)
    shares = map(len, np.array_split(np.arange(total), loky.cpu_count() if is_tuned else 1))
    spawn = multiprocessing.get_context("spawn")
    processes = [spawn.Process(target=work, args=(chosen, share, is_tuned)) for share in shares]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    sys.exit(max(process.exitcode for process in processes))
