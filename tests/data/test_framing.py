import numpy as np
import pytest
import torch
from PIL import Image

from ncenet.data.augment import Augmenter
from ncenet.data.images import decode
from ncenet.data.views import centre_views
from tests.support import encoded, picture


def view(image, whole=True, size=56):
    augmenter = Augmenter(size, 0.875, (0, 0, 0), (1, 1, 1), whole=whole)
    pixels = augmenter.framed(decode(encoded(image), augmenter.decoding))
    return 255 * augmenter([pixels], centre_views(np.arange(1)), torch.device("cpu"))[0].permute(1, 2, 0).numpy()


def red(pixels):
    return ((pixels[..., 0] > 200) & (pixels[..., 1:].max(-1) < 60)).sum()


@pytest.mark.parametrize("size", [(64, 64), (85, 64), (64, 96), (300, 200)])
def test_an_ordinary_photo_keeps_its_centre_crop(size):
    assert np.array_equal(view(picture(0, 0, size)), view(picture(0, 0, size), whole=False))


@pytest.mark.parametrize("tall", [False, True])
@pytest.mark.parametrize(("length", "start"), [(85, 0), (128, 64), (192, 0), (192, 64), (192, 128), (640, 576)])
def test_a_subject_anywhere_on_a_plain_strip_is_seen_as_if_alone(length, start, tall):
    subject, strip = picture(0, 0, (64, 64)), Image.new("RGB", (length, 64), "grey")
    strip.paste(subject, (start, 0))
    if tall:
        subject, strip = (image.transpose(Image.Transpose.TRANSPOSE) for image in (subject, strip))
    assert np.array_equal(view(strip), view(subject, whole=False))


@pytest.mark.parametrize("start", [0, 64, 128])
def test_a_subject_on_a_grainy_strip_fills_the_view(start):
    subject = picture(0, 0, (8, 8)).resize((64, 64))
    strip = Image.fromarray(np.random.default_rng(0).normal(120, 10, (64, 192, 3)).astype(np.uint8))
    strip.paste(subject, (start, 0))
    # The crop may be one grid cell off.
    near = (strip.crop((left, 0, left + 64, 64)) for left in (start - 4, start, start + 4))
    assert any(np.array_equal(view(strip), view(square, whole=False)) for square in near)


@pytest.mark.parametrize("size", [(128, 64), (192, 64), (64, 400), (30, 10)])
def test_both_ends_of_a_long_busy_frame_are_seen(size):
    grey, side = picture(0, 0, size).convert("L").convert("RGB"), min(size) // 2
    for corner in ((0, 0), (size[0] - side, size[1] - side)):
        marked = grey.copy()
        marked.paste(Image.new("RGB", (side, side), "red"), corner)
        assert red(view(marked)) > 10
        assert not red(view(marked, whole=False))


@pytest.mark.parametrize("size", [56, 49])
def test_a_mark_at_the_edge_of_a_plain_square_is_seen(size):
    frame = Image.new("RGB", (256, 256), "white")
    frame.paste("black", (100, 100, 150, 150))
    frame.paste("red", (0, 100, 12, 200))
    assert red(view(frame, size=size)) > 20
    assert not red(view(frame, whole=False, size=size))


@pytest.mark.parametrize(("both_sides", "cropped"), [(False, False), (True, True)])
def test_detail_on_one_side_is_a_subject_and_on_both_a_background(both_sides, cropped):
    deviation = np.full((64, 96, 1), 12)
    deviation[:, :20] = 50 if both_sides else 100
    deviation[:, 76:] = 50 if both_sides else 12
    frame = Image.fromarray(np.random.default_rng(0).normal(128, deviation, (64, 96, 3)).clip(0, 255).astype(np.uint8))
    assert np.array_equal(view(frame), view(frame, whole=False)) == cropped


def test_any_shape_gives_a_view():
    random = np.random.default_rng(0)
    for width, height in np.exp(random.uniform(0, 7, (60, 2))).astype(int):
        assert view(picture(0, 0, (width, height))).shape == (56, 56, 3)
