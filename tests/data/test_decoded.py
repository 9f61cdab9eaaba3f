import numpy as np
import pytest
from PIL import Image

from ncenet.data import decoded, shards
from ncenet.data.collection import collect
from ncenet.data.images import Decoding, decode
from ncenet.data.sources import read_unlabelled
from tests.support import picture


@pytest.mark.parametrize(("share", "again"), [(0.25, 0), (0, 5)])
def test_a_file_is_decoded_once_if_there_is_room(tmp_path, monkeypatch, share, again):
    rotation = Image.Exif()
    rotation[0x0112] = 6
    picture(0, 0, (640, 480)).save(tmp_path / "turned.jpg", exif=rotation)
    picture(1, 0, (900, 100)).save(tmp_path / "wide.png")
    picture(2, 0, (200, 300)).convert("RGBA").save(tmp_path / "clear.png")
    picture(3, 0, (400, 300)).convert("L").save(tmp_path / "grey.jpg")
    picture(4, 0).save(tmp_path / "small.png")
    calls = []
    monkeypatch.setattr(decoded, "DISK_SHARE", share)
    monkeypatch.setattr(shards, "decode", lambda *arguments: (calls.append(0), decode(*arguments))[1])
    with collect(read_unlabelled(tmp_path), tmp_path, Decoding(37)) as found:
        images = found[np.array([4, 2, 0, 1, 3])]
        for decoding in (Decoding(37), Decoding(50)):
            for index in range(5):
                np.testing.assert_array_equal(images.pixels(index, decoding), decode(images.read(index), decoding))
    assert len(calls) == again + 5
