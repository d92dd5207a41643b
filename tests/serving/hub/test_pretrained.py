"""`.ci/wheel-test` runs this against the installed wheel too, with this folder's fixtures only."""

from huggingface_hub import ModelCard

import timm_sebow


def test_a_pretrained_model_is_published_with_its_card_and_picture(hub):
    timm_sebow.publish("sebow_a_vgg13", "user/a")
    assert hub.commits == [["README.md", "config.json", "model.safetensors", "tree.svg"]]
    card = ModelCard(hub.files["user/a"]["README.md"].decode())
    assert "# `sebow_a_vgg13.cifar10`" in card.text and "sebow train --data cifar10" in card.text
    assert '"hf-hub:user/a"' in card.text
    assert card.data.eval_results[0].dataset_type == "uoft-cs/cifar10"
