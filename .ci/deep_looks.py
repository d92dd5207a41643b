"""A pytest plugin for timm's tests, which build each name with its defaults: make those looks at several depths."""

from dataclasses import replace

from timm_sebow.looks import registry as look_entry
from timm_sebow.looks.backbones import Look

convnet = Look.resolve("mobilenetv3_large_100.ra_in1k@160").deepened()
transformer = Look.resolve("vit_small_patch14_dinov2.lvd142m@168").deepened()
first_half = replace(transformer, depths=transformer.depths[:1], head=False)
look_entry._LOOKS = (convnet, first_half, transformer)
