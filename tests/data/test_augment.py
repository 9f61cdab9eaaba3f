import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from ncenet.data.augment import Augmenter
from ncenet.data.images import decode
from ncenet.data.views import centre_views, fixed_views, training_views
from tests.support import encoded, picture

DIGESTS = np.random.default_rng(0).integers(256, size=(4000, 16), dtype=np.uint8)
AUGMENTER = Augmenter(56, 0.875, (0.4, 0.5, 0.6), (0.2, 0.3, 0.25))


def augmented(images, views):
    """Return the augmented views with the normalisation undone, on the scale of 0 to 255."""
    batch = AUGMENTER([decode(encoded(image), AUGMENTER.decoding) for image in images], views, torch.device("cpu"))
    return (batch.permute(0, 2, 3, 1).numpy() * AUGMENTER.std + AUGMENTER.mean) * 255


def test_a_mixed_batch_matches_pillow():
    sizes = [(32, 32), (20, 30), (200, 100), (64, 64)] * 3
    images = [picture(0, index, size) for index, size in enumerate(sizes)]
    views = training_views(DIGESTS, np.arange(6), 0, 0, 0, 0)
    assert 0 < views.flips.sum() < 12
    for image, actual, (down, across), flip in zip(
        images, augmented(images, views), views.places[:, :2], views.flips, strict=True
    ):
        image = image.resize([side * 64 // min(image.size) for side in image.size], Image.Resampling.BICUBIC)
        image = ImageOps.mirror(image) if flip else image
        top, left = int(down * (image.height - 55)), int(across * (image.width - 55))
        assert np.abs(actual - np.asarray(image)[top : top + 56, left : left + 56]).max() < 2.1


def unnormalised(kind, image, views):
    batch = Augmenter(32, 1, (0, 0, 0), (1, 1, 1), kind)([np.asarray(image)] * len(views), views, torch.device("cpu"))
    return batch.permute(0, 2, 3, 1).numpy() * 255


def test_shifts_are_of_up_to_four_pixels_with_reflection():
    pixels, views, seen = (
        np.asarray(picture(0, 0, (32, 32))),
        training_views(DIGESTS, np.arange(400), 0, 0, 0, 0),
        set(),
    )
    for actual, (top, left), flip in zip(
        unnormalised("shift", pixels, views), (9 * views.places[:, :2]).astype(int), views.flips, strict=True
    ):
        padded = np.pad(pixels[:, ::-1] if flip else pixels, [(4, 4), (4, 4), (0, 0)], "reflect")
        assert np.allclose(actual, padded[top : top + 32, left : left + 32], atol=1e-3)
        seen.add((top, left))
    assert len(seen) == 81


def test_zooms_show_half_to_all_of_the_image():
    """Red encodes the column and green the row, so their slopes give the size of the crop."""
    ramp = np.dstack([*np.meshgrid(8 * np.arange(32), 8 * np.arange(32)), np.zeros((32, 32))]).astype(np.uint8)
    crops = unnormalised("zoom", ramp, training_views(DIGESTS, np.arange(400), 0, 0, 0, 0))
    width, height = np.abs(crops[:, 0, 30, 0] - crops[:, 0, 1, 0]) / 232, (crops[:, 30, 0, 1] - crops[:, 1, 0, 1]) / 232
    assert np.quantile(width * height, [0, 0.5, 1]) == pytest.approx([0.5, 0.75, 1], abs=0.02)
    assert np.quantile(width / height, [0, 1]) == pytest.approx([3 / 4, 4 / 3], abs=0.02)
    assert np.ptp(crops[:, 0, 0, 1]) > 50


@pytest.mark.parametrize("kind", ["shift", "zoom"])
def test_frosts_test_view_is_the_image(kind):
    image = picture(0, 0, (32, 32))
    assert np.allclose(unnormalised(kind, image, centre_views(np.arange(1)))[0], np.asarray(image), atol=1e-3)


def test_the_test_view_is_the_centre_crop():
    image = picture(0, 0, (96, 64))
    assert np.allclose(augmented([image], centre_views(np.arange(1)))[0], np.asarray(image)[4:60, 20:76], atol=1e-3)


@pytest.mark.parametrize("cached", [0, 2, 5])
def test_views_are_uniform_and_do_not_depend_on_the_batch(cached):
    views = training_views(DIGESTS, np.arange(4000), cached, 1, 2, 3)
    for axis in views.places.T:
        assert np.histogram(axis, 4, (0, 1))[0] == pytest.approx(2000, rel=0.1)
    assert views.flips.mean() == pytest.approx(0.5, abs=0.03)
    assert (views.numbers[:4000] != views.numbers[4000:]).all()
    alone = training_views(DIGESTS, np.array([7]), cached, 1, 2, 3)
    assert np.array_equal(alone.places, views.places[[7, 4007]])
    assert np.array_equal(alone.flips, views.flips[[7, 4007]])


def test_fresh_views_change_and_cached_views_do_not():
    def distinct(cached):
        draws = [(seed, session, epoch) for seed in range(3) for session in range(3) for epoch in range(5)]
        return len(
            {tuple(place) for draw in draws for place in training_views(DIGESTS, np.arange(1), cached, *draw).places}
        )

    assert (distinct(0), distinct(2), distinct(4)) == (90, 2, 4)


def test_cached_views_are_pinned():
    """Existing caches hold these views. Increase augment.VERSION to change them."""
    views = fixed_views(np.arange(16, dtype=np.uint8)[None], np.array([0, 0]), np.array([0, 1]))
    assert (views.places[:, :2] * 100).astype(int).tolist() == [[16, 8], [33, 24]]
    assert views.flips.tolist() == [False, True]
