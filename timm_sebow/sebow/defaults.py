"""SeBoW's hyperparameters. `recipes.py` and `sizes.py` adapt them to the data."""

from dataclasses import replace

from ..training.recipe import Recipe

# From these counts, a data set is trained like CIFAR and not like a user's few photos.
MANY_IMAGES = 10_000
MANY_CLASSES = 50

# `--recipe paper`. docs/paper.md says where it follows the authors' text, and where their code.
PAPER_SEARCH = Recipe("sgd", epochs=100, batch_size=128, lr=0.1, weight_decay=1e-4)
PAPER_TREE = replace(PAPER_SEARCH, weight_decay=5e-4, cooldown=0.1)
PAPER_SENDER = "grid"

# `--recipe fast`, on many images
FAST_SEARCH = Recipe(
    "muon", epochs=18, batch_size=128, lr=0.12, label_smoothing=0.1, min_crop=0.35, alternate=True, small_images=0.7
)
FAST_TREE = replace(FAST_SEARCH, mixture=0.0, expected=1.0, every_leaf=0.2, information=0.2, as_chain=0.6)
# Fewer images get more epochs, up to a limit, so that about this many are seen in all.
IMAGES_SEEN = 200_000
MOST_EPOCHS = 40
# Each step turns the filters by about the rate, so a run of more steps than this needs smaller ones to get as far.
STEPS_AT_FULL_RATE = 1000
# With many images, branches that start as copies of a chain need no more epochs than this to part ways.
BRANCH_EPOCHS = 5
# A run this long learns even many images by heart, so it shifts them as far as it would few.
LONG_RUN = 30
# AdamW's rate over Muon's, for routers. A tree's begin to learn late, when little of the rate is left.
ROUTER_SCALE = 0.2

# The paper samples one input per learner. Without the noise, the supernet learns more in the same time.
RECEIVER = {"paper": "gumbel_hard", "fast": "softmax"}
# The share of the loss that asks for a teacher's answer.
DISTILL = 0.5
# The share of its usual rate at which each optimiser goes on with a trained tree.
TUNING = {"sgd": 0.25, "muon": 0.25, "adamw": 0.1}
# A default batch is halved until what the backward pass keeps is no larger than this, in fp32.
ACTIVATION_BYTES = 4 * 2**30
MIN_BATCH = 4

# Plain learners have the width of the paper's smallest tree, or half of it on few images.
WIDTH = 96
# The root's width in a search on many images, where later sections are wider.
FIRST_WIDTH = 32
# Plain learners double in width from section to section, as VGG's and ResNet's own stages do.
GROWTH = (1, 2, 4, 8, 8)
# Under a budget, widths are chosen so that this share of the images can go on past the last exit.
ONWARD = 0.35
# Random crops make things look larger than in the whole centre square, so a photo's is cropped a little too.
CENTRE_CROP = 0.875
