import pytest
import torch

import dalsegno as ds


def test_the_losses_are_hifigans():
    real = [[torch.tensor([1.0, 3.0]), torch.tensor([0.5])], [torch.tensor([2.0])]]
    fake = [[torch.tensor([0.0, 0.0]), torch.tensor([0.25])], [torch.tensor([-1.0])]]
    assert ds.nn.discriminator_loss(real, fake) == 0.5**2 + 1 + 0.25**2 + 1
    assert ds.nn.generator_loss(fake) == 0.75**2 + 4
    assert ds.nn.feature_matching_loss(real, fake) == 2 + 0.25 + 3


@pytest.mark.parametrize(
    ("name", "count", "millions"),
    [("MultiPeriodDiscriminator", 5, 41.1), ("MultiScaleDiscriminator", 3, 29.6)],
)
def test_the_default_discriminators_have_the_published_size(name, count, millions):
    with torch.device("meta"):
        discriminator = getattr(ds.nn, name)()
    assert len(discriminator.discriminators) == count
    assert round(sum(each.numel() for each in discriminator.parameters()) / 1e6, 1) == millions
