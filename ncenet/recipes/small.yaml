# For a laptop with no GPU.
backbone:
  name: vit_small_patch14_dinov2.lvd142m
  image_size: 112
