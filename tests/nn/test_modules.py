import pytest
import torch
from torch.testing import assert_close

import gpushift as gs


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def test_blur_keeps_small_feature_maps_apart():
    maps = torch.rand(2, 64, 4, 4)
    assert_close(gs.nn.Blur((1, 2))(maps)[1, 7], gs.blur(maps[1, 7], (1, 2)))
    assert_close(gs.nn.Blur((1, 2), learnable=True)(maps)[1, 7], gs.blur(maps[1, 7], (1, 2)))
    assert_close(gs.nn.Blur(1)(maps, torch.tensor([[0.5], [3]]))[1, 7], gs.blur(maps[1, 7], 3))


def test_blur_learns_sigma():
    images, layer = torch.rand(2, 3, 24, 24), gs.nn.Blur((1, 1), learnable=True)
    target, optimizer = (
        gs.blur(images, (0.6, 3)),
        torch.optim.LBFGS(layer.parameters(), line_search_fn="strong_wolfe"),
    )

    def find_loss():
        optimizer.zero_grad()
        loss = (layer(images) - target).square().sum()
        loss.backward()
        return loss

    optimizer.step(find_loss)
    assert_close(layer.sigma, torch.tensor([0.6, 3]), rtol=1e-2, atol=0)
    assert list(layer.state_dict()) == ["log_sigma"]


def test_ranklets_are_channels():
    images = torch.rand(2, 5, 9, 11)
    features = gs.nn.Ranklets((2, 4))(images)
    assert_close(features[1, 3 * 6 + 3 : 4 * 6], gs.ranklets(images[1, 3], 4))
    assert_close(gs.nn.Ranklets((2, 4))(images[1]), features[1])
    with pytest.raises(ValueError, match="batch, channels"):
        gs.nn.Ranklets(4)(images[0, 0])


def test_steps_have_a_gradient_for_the_bandwidth():
    points, layer = torch.rand(2, 30, 3), gs.nn.MeanShiftSteps(0.3, 2, learnable=True)
    assert_close(layer(points), gs.mean_shift_steps(points, 0.3, 2))
    layer(points).var().backward()
    assert layer.log_bandwidth.grad < 0  # A wider window draws the points together.
    assert "bandwidth=0.3, learnable=True" in repr(layer)
    with pytest.raises(ValueError, match="above 0"):
        gs.nn.MeanShiftSteps(0, learnable=True)
