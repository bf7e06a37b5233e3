import copy

import numpy as np
import pytest
import torch
from exact_detectors import energy_pd
from torch import nn

import npopt

GAUSSIAN = npopt.make_scenario("gaussian", n=16)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


class Energy(nn.Module):
    def forward(self, z):
        return z.square().sum(1)


def evaluate(score):
    return npopt.evaluate(score, GAUSSIAN, pfa=1e-6, snr_db=6.26)


def assert_same_state(module, before):
    assert [part.training for part in module.modules()] == [part.training for part in before.modules()]
    torch.testing.assert_close(module.state_dict(), before.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("method", [False, True])
def test_a_module_is_measured_for_inference_and_left_as_it_was(device, dtype, method):
    module = nn.Sequential(nn.BatchNorm1d(16), nn.Dropout(), nn.Linear(16, 16, bias=False), Energy().eval())
    nn.init.eye_(module[2].weight)
    before = copy.deepcopy(module.to(device, dtype))
    found = evaluate(module.forward if method else module)
    assert abs(found.pd - energy_pd(16)(1e-6, 10**0.626)) <= np.ptp(found.pd_ci) <= 0.02
    assert_same_state(module, before)


def test_a_module_is_restored_when_it_fails():
    module = nn.Sequential(nn.BatchNorm1d(16), nn.Linear(3, 1))
    before = copy.deepcopy(module)
    with pytest.raises(RuntimeError, match="shapes"):
        evaluate(module)
    assert_same_state(module, before)


def test_a_function_that_hides_a_training_module_is_refused_and_harms_nothing():
    module = nn.Sequential(nn.BatchNorm1d(16), Energy())
    before = copy.deepcopy(module)
    with pytest.raises(npopt.InputError, match=r"depends on its batch.*\.eval\(\)"):
        evaluate(lambda z: module(z))
    assert_same_state(module, before)


@pytest.mark.parametrize(
    ("score", "message"),
    [
        (lambda z: Energy()(z) + torch.randn(len(z)), "random"),
        (lambda z: Energy()(nn.functional.dropout(z, 0.01)), "random"),
        (lambda z: Energy()(z - z.mean(0)), "batch"),
        (lambda z: Energy()(z) / z.abs().max(), "batch"),
        (lambda z: Energy()(z).softmax(0), "batch"),
        (lambda z: Energy()(z) > 3 * Energy()(z).median(), "batch"),
        (lambda z: Energy()(z + z.roll(1, 0)), "batch"),
        (nn.Sequential(nn.BatchNorm1d(16, track_running_stats=False), Energy()), "batch"),
    ],
)
def test_a_random_or_batch_dependent_scorer_is_refused(score, message):
    with pytest.raises(npopt.InputError, match=message):
        evaluate(score)
