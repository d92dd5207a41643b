import torch

from timm_sebow.core.readings import layout, texture
from timm_sebow.looks.places import layout_heat, texture_heat


def test_the_places_add_up_to_what_the_features_say():
    maps = torch.randn(1, 5, 7, 7) + 3
    weights, centre = torch.randn(2, 15)
    said = weights @ (texture(maps)[0] - centre)
    torch.testing.assert_close(texture_heat(maps, weights, centre).sum(), said, atol=1e-3, rtol=0)
    weights, centre = torch.randn(2, 20)
    said = weights @ (layout(maps, 2)[0] - centre)
    torch.testing.assert_close(layout_heat(maps, 2, weights, centre).sum(), said, atol=1e-3, rtol=0)


def test_a_maximum_that_every_image_has_gets_no_heat():
    maps = torch.randn(1, 2, 6, 6)
    maps[0, 0, 0, 0] = 30
    maps[0, 1, 4, 2] = 6
    centre = texture(maps)[0] - torch.tensor([0, 0, 0, 0, 0, 3])
    heat = texture_heat(maps, torch.tensor([0.0, 0, 0, 0, 1, 1]), centre)
    assert heat.nonzero().tolist() == [[4, 2]]
