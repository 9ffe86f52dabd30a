import numpy as np
import pytest
import torch
import torch.nn.functional as F

from rulray.features.covariates import Covariates
from rulray.features.encoding import CHANNELS
from rulray.features.facts import Fact
from rulray.features.inputs import TRENDS, InputLayout
from rulray.models.design import NETWORKS
from rulray.models.layers import OUTPUTS, Shape


def network_for(name, sensors, kernel=3, levels=("acme", "bolt")):
    """With random weights, and rows of inputs for it."""
    covariates, spec = Covariates((Fact("make", levels),)), NETWORKS[name]
    layout = InputLayout(tuple(sensors), tuple(range(len(sensors))), covariates, 20 * spec.windowed)
    torch.manual_seed(0)
    network = spec.build(Shape(2, 32 if spec.windowed else 6, kernel, 1, 0.1), layout).eval()
    inputs = np.random.default_rng(0).normal(size=(50, len(layout.names))).astype("f4")
    inputs[:, layout.facts.start] = [0, 1, np.nan, 1, 0] * 10
    network.fit_scales(inputs, np.arange(50.0))
    for parameter in network.parameters():
        parameter.data.normal_(0, 0.1)
    return network, inputs


@pytest.mark.parametrize("kernel", [2, 3, 5])
def test_the_default_network_equals_plain_convolutions_along_the_time_scales(kernel):
    network, inputs = network_for("causal", "abc", kernel)
    prepared = network.prepare(inputs)
    level, x = prepared[:, network.layout.facts.start, 0].long(), prepared.clone()
    x[:, network.layout.facts.start] = 0
    for member in range(2):

        def dense(layer, values, member=member):
            return values @ layer.weight[member] + layer.bias[member]

        gated = x * torch.sigmoid(network._signal()[member]).sqrt()[:, None]
        h = dense(network.stem, gated[:, network.present :].reshape(50, len(TRENDS), 3 * CHANNELS)).mT
        block = network.blocks[0]
        weight = block.weight[member].unflatten(0, (kernel, -1)).permute(2, 1, 0)
        h = h + F.gelu(F.conv1d(F.pad(h, (kernel // 2, (kernel - 1) // 2)), weight, block.bias[member, 0]))
        h = dense(network.latest, gated[:, : network.present].flatten(1)) + dense(
            network.gather, h.mT.flatten(1)
        )
        h = F.gelu(
            h + network.categories[member, 0] + network.categories[member, level] * (level > 0)[:, None]
        )
        plain = dense(network.head, h + F.gelu(dense(network.hidden, h)))
        torch.testing.assert_close(network(prepared[None])[member], plain, atol=1e-5, rtol=1e-4)
        torch.testing.assert_close(network.answering([member])(inputs)[0], plain, atol=1e-5, rtol=1e-4)


def test_the_compiled_curve_equals_the_likelihood_that_is_trained_on():
    network = network_for("causal", "a")[0]
    outputs, times = 2 * torch.randn(2, 40, OUTPUTS), torch.linspace(0.01, 90, 21)
    surprise = network.surprise(outputs[:, :, None].expand(-1, -1, 21, -1), times, torch.zeros(21))[0]
    np.testing.assert_allclose(
        network.below(outputs, times.numpy()), -(-surprise).expm1().mean(0), 1e-4, 1e-6
    )


@pytest.mark.parametrize("name", NETWORKS)
def test_weights_can_be_carried_to_reordered_and_added_sensors_and_makes(name):
    (old, inputs), (new, wider) = (
        network_for(name, "abc"),
        network_for(name, "CxaB", levels=("abb", "acme", "bolt")),
    )
    new.load_state_dict(new.carried_over(old, 1.0))
    wider[:, [new.layout.names.index(column) for column in old.layout.names]] = inputs
    wider[:, new.layout.facts.start] += 1
    torch.testing.assert_close(
        new(new.prepare(wider)[None]), old(old.prepare(inputs)[None]), atol=1e-5, rtol=1e-4
    )


def test_the_classic_dcnn_has_the_published_shape():
    layers = network_for("dcnn", "abcdefghijklmn")[0].each[0].body
    assert [layer.out_channels for layer in layers if isinstance(layer, torch.nn.Conv1d)] == [32, 32, 64, 64]
    assert [layer.weight.shape for layer in layers if isinstance(layer, torch.nn.Linear)] == [
        (256, 320),
        (128, 256),
    ]


def test_the_likelihood_finds_a_rare_failure_rate_among_survivors():
    """Lives of mean 1,000 steps, watched for up to 200: nine in ten are censored."""
    random, network = np.random.default_rng(0), network_for("linear", "a")[0]
    life, watched = random.exponential(1000, 5000), random.uniform(0, 200, 5000)
    to_end, failed = torch.tensor(np.minimum(life, watched)).float(), torch.tensor(life < watched).float()
    outputs = torch.linspace(-1, 1, OUTPUTS).requires_grad_()
    optimizer = torch.optim.Adam([outputs], 0.1)
    for _ in range(300):
        optimizer.zero_grad()
        network.surprise(outputs.expand(5000, -1), to_end, failed)[0].mean().backward()
        optimizer.step()
    ahead = np.array([30.0, 100])
    np.testing.assert_allclose(
        network.below(outputs.detach()[None, None], ahead)[0], 1 - np.exp(-ahead / 1000), rtol=0.25
    )
