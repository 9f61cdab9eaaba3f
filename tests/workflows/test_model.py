"""`ncenet.load`: a model that stays loaded inside someone else's program."""

import io
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import ncenet
from ncenet import NcenetError
from tests.runtime.jobs import free_port
from tests.support import command, encoded, picture, snapshot

PHOTO = picture(3, 900, (60, 40))


def closed_image():
    with Image.open(io.BytesIO(encoded(PHOTO))) as image:
        return image


@pytest.fixture(scope="module")
def model(stages):
    return ncenet.load(stages / "grown")


def assert_same(rows, others):
    """Paths aside. Kernels round differently at different batch sizes."""
    assert [row[1:] for row in rows] == [pytest.approx(row[1:], abs=2e-3) for row in others]


def test_a_folder_and_its_files_give_the_commands_rows(model, stages, week):
    expected = ncenet.predict(stages / "grown", week).rows
    for given in (week, str(week), np.array(sorted(week.iterdir())), map(str, sorted(week.iterdir()))):
        found = model.predict(given)
        assert_same(found, expected)
        assert [row.path for row in found.rows] == [row.path for row in expected]
    assert model.categories == ncenet.categories(stages / "grown")


@pytest.mark.parametrize(
    "convert",
    [
        lambda image: image,
        lambda image: image.convert("RGBA"),
        lambda image: Image.open(io.BytesIO(encoded(image))),
        encoded,
        lambda image: bytearray(encoded(image)),
        lambda image: io.BytesIO(encoded(image)),
        np.asarray,
        lambda image: np.asarray(image) / 255,
        lambda image: np.asarray(image).astype(np.int64),
        lambda image: np.asarray(image).astype(np.uint16) * 257,
        lambda image: np.asarray(image)[None],
        lambda image: np.asarray(image)[::-1].copy()[::-1],
        lambda image: torch.from_numpy(np.array(image)).permute(2, 0, 1),
        lambda image: (image,),
    ],
)
def test_every_form_of_an_image_is_its_file(model, tmp_path, convert):
    PHOTO.save(path := tmp_path / "photo.png")
    np.testing.assert_array_equal(model.embed(convert(PHOTO)), model.embed(path))
    (row,) = model.predict(convert(PHOTO))
    assert row == model.predict(path)[0]._replace(path="0")
    assert row.category == "class 3"


@pytest.mark.parametrize("mode", ["L", "P", "1", "LA", "CMYK", "I;16", "F"])
def test_a_pil_image_of_any_mode_is_its_file_and_is_left_as_it_was(model, mode):
    turned = Image.Exif()
    turned[0x0112] = 6
    image = PHOTO.convert("L").convert(mode) if mode in ("I;16", "F") else PHOTO.convert(mode)
    content = encoded(image, "TIFF") if mode in ("CMYK", "F") else encoded(image, exif=turned)
    opened = Image.open(io.BytesIO(content))
    np.testing.assert_array_equal(model.embed(opened), model.embed(content))
    assert (opened.mode, opened.size, opened.tobytes()) == (mode, image.size, image.tobytes())


def test_rows_line_up_with_a_long_stream_that_reuses_its_buffer(model):
    def frames():
        frame = np.empty((20, 20, 3), np.uint8)
        for index in range(300):
            frame[:] = picture(index % 6, 900) if index != 280 else 0
            yield encoded(Image.fromarray(frame)) if index % 7 else frame

    rows = model.predict(frames()).rows
    assert [row.path for row in rows] == [str(index) for index in range(300)]
    assert rows.pop(280).unknown  # It is blank.
    assert [row.category_id for row in rows] == [index % 6 for index in range(300) if index != 280]
    assert (len(model.predict([])), model.embed([]).shape) == (0, (0, 192))


def test_embeddings_are_the_models_unit_features(model, tiny, week):
    parts = [model.embed(week, part) for part in ("pretrained", "mean_patch", "trained")]
    whole = model.embed(week)
    assert (whole.dtype, whole.shape) == (np.float32, (118, 192))
    np.testing.assert_allclose(whole, np.hstack(parts) / 3**0.5, atol=1e-7)
    np.testing.assert_allclose(np.linalg.norm([*parts], axis=-1), 1, atol=1e-5)

    vit = timm.create_model("test_vit", img_size=32, checkpoint_path=tiny["backbone.weights"]).eval()
    image = picture(0, 0, (37, 37))  # It needs no resizing, and the centre crop starts at pixel 3.
    pixels = torch.from_numpy(np.array(image)[3:35, 3:35]).permute(2, 0, 1)[None] / 255
    with torch.no_grad():
        expected = vit.forward_features((pixels - 0.5) / 0.5)[0, 0]
    np.testing.assert_allclose(model.embed(image, "pretrained")[0], expected / expected.norm(), atol=1e-3)


def test_a_method_with_a_head(swept, pairs):
    model = ncenet.load(swept["frost"])
    assert_same(model.predict(pairs / "test"), ncenet.predict(swept["frost"], pairs / "test"))
    assert model.embed(PHOTO).shape == (1, 64)
    with pytest.raises(NcenetError, match=r"no part 'pretrained'\. Choose among trained"):
        model.embed(PHOTO, "pretrained")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (None, "a NoneType is not a path"),
        (7, "not a path"),
        ({"image": PHOTO}, "a dict is not"),
        ([PHOTO, [PHOTO]], "image '1': a list is not"),
        (b"text", "not an image in any of"),
        ([PHOTO, encoded(PHOTO)[:200]], "image '1'"),
        (io.StringIO("text"), "a str is not"),
        (np.zeros((5, 5, 2), np.uint8), r"shape \(5, 5, 2\)"),
        (np.zeros((0, 5, 3), np.uint8), "not a picture"),
        (np.zeros(9), r"shape \(9,\)"),
        (Image.new("RGB", (0, 0)), "no pixels"),
        ("absent.png", "missing"),
        ("", "path is empty"),
        ("~no-such-user/a.jpg", "Cannot use"),
        pytest.param("x" * 9000, "too long|missing", id="base64"),
        (closed_image(), "was closed"),
        (["absent.png"], "missing"),
        (["."], "Give a folder alone"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_a_clear_error(model, given, message):
    with pytest.raises(NcenetError, match=message):
        model.predict(given)


def test_bad_arguments(model, stages):
    with pytest.raises(NcenetError, match="Load it in each worker"):
        pickle.dumps(model)
    with pytest.raises(NcenetError, match="not a run folder"):
        ncenet.load(stages)
    with pytest.raises(NcenetError, match="device 'gpu' cannot be used"):
        ncenet.load(stages / "grown", device="gpu")
    with pytest.raises(NcenetError, match=r"use `ncenet\.load"):
        ncenet.predict(stages / "grown", PHOTO)


def test_it_needs_no_file_after_loading_and_writes_none(grown, week, cache_folder):
    ncenet.rename(grown, "class 3", "heron")
    before, model = snapshot(grown), ncenet.load(grown, device="cpu")
    assert snapshot(grown) == before
    shutil.rmtree(grown)
    assert model.predict(PHOTO)[0].category == "heron"
    assert len(model.predict(week)) == 118
    assert not cache_folder.exists()


def test_threads_get_the_answers_of_one(stages, week):
    shared = Image.open(io.BytesIO(encoded(PHOTO, "JPEG")))  # Pillow has not read its pixels yet.
    work = [shared] * 8 + [picture(label, 800) for label in range(8)] * 4 + [week] * 4
    with ThreadPoolExecutor(8) as threads:
        models = list(threads.map(ncenet.load, [stages / "grown"] * 2))
        together = list(threads.map(lambda given, model: model.predict(given), work, models * len(work)))
    assert together == [models[0].predict(given) for given in work]


def test_a_forked_worker_works_on_one_thread_and_is_refused_on_more(stages, tmp_path):
    script = """
import multiprocessing, sys, ncenet, torch
model = ncenet.load(sys.argv[1])
model.predict(sys.argv[2])
def work(threads):
    torch.set_num_threads(threads)
    try:
        return len(model.predict(sys.argv[2]))
    except ncenet.NcenetError as error:
        return str(error)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(*pool.map_async(work, [1, 2]).get(60))
"""
    for label in range(3):
        picture(label, 0, (200, 200)).save(tmp_path / f"{label}.png")  # These are large enough for decoding threads.
    process = command("python", "-c", script, stages / "grown", tmp_path)
    assert process.stdout.startswith("3 This model was loaded before the process forked"), process.stderr


def test_a_hosts_torch_modes_change_no_answer(model, stages):
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast("cpu"):
            other = ncenet.load(stages / "grown")
            inside = other.embed(PHOTO)
    finally:
        torch.set_default_dtype(torch.float32)
    for embedding in (inside, other.embed(PHOTO)):
        np.testing.assert_allclose(embedding, model.embed(PHOTO), atol=1e-4)


HOST = """
import ctypes, gc, os, random, signal, sys, warnings
import numpy, torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from timm.models import vision_transformer

accelerator = Accelerator(cpu=True, mixed_precision="bf16")
torch.backends.cuda.matmul.allow_tf32 = True

class Mallinfo(ctypes.Structure):
    _fields_ = [(f"field_{number}", ctypes.c_size_t) for number in range(10)]

def maps_large_blocks():
    libc = ctypes.CDLL(None)
    libc.mallinfo2.restype = Mallinfo
    before, block = libc.mallinfo2().field_4, bytes(100 * 2**20)
    return libc.mallinfo2().field_4 - before >= len(block)

def settings():
    return [
        AcceleratorState().mixed_precision, torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32,
        torch.get_rng_state().tolist(), numpy.random.get_state()[1].tolist(), random.getstate(),
        torch.get_num_threads(), torch.is_grad_enabled(), [signal.getsignal(number) for number in signal.Signals],
        gc.get_threshold(), maps_large_blocks(),
    ]

import ncenet
before, during = settings(), []
torch.nn.modules.module.register_module_forward_pre_hook(lambda *_: None if during else during.append(settings()[:3]))
if accelerator.is_last_process:  # The other rank takes no part, so any collective would hang.
    model = ncenet.load(sys.argv[1])
    during.clear()
    print("rows", len(model.predict(sys.argv[2])))
    assert during == [before[:3]]
assert settings() == before and before[-1]
accelerator.wait_for_everyone()
accelerator.state.destroy_process_group()
"""


def test_it_leaves_a_distributed_host_program_alone(stages, week, tmp_path):
    (script := tmp_path / "host.py").write_text(HOST)
    launcher = "--nproc-per-node", 2, "--master-port", free_port()
    process = command("torchrun", *launcher, script, stages / "grown", week, env={"GLOO_SOCKET_IFNAME": "lo"})
    assert (process.returncode, process.stdout.split()) == (0, ["rows", "118"]), process.stderr
