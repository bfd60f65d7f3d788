import os
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from training_mocks import mock_bucket

from data_pipelines import light_fields
from data_pipelines.builders import Photos
from data_pipelines.loader import Loader
from data_pipelines.splits import select_validation_indices
from reflect_jax import samples
from reflect_jax.imaging.metrics import psnr
from reflect_jax.methods.settings import base_config


@pytest.fixture
def create_loader(tmp_path):
    def build_loader(batch_size=4, host=0, hosts=1, **overrides):
        config = base_config("").data
        config.update({"size": 32, "short_sides": (48, 96), "cache": str(tmp_path / "cache")})
        config.update({key: str(v) if isinstance(v, Path) else v for key, v in overrides.items()})
        return Loader(config, batch_size, 0, host, hosts)

    return build_loader


def create_flat_photos(directory, levels):
    directory.mkdir(parents=True, exist_ok=True)
    for index, level in enumerate(levels):
        Image.new("L", (50, 40), level).save(directory / f"{index}.bmp.png", compress_level=0)
    return directory


def read_levels(batches, layer="transmission"):
    return [int(level) for batch in batches for level in batch[layer][:, 0, 0, 0, 0]]


def test_epoch_yields_each_training_photo_once(create_loader, tmp_path):
    data = create_loader(19, photos=create_flat_photos(tmp_path / "photos", range(0, 200, 5)))
    first, second = read_levels(data.training(0, 2)), read_levels(data.training(2, 4))
    held_out = set(read_levels(data.validation(1)))
    assert len(set(first)) == 38 and sorted(first) == sorted(second) and first != second
    assert len(held_out) == 2 and not held_out & {*first, *read_levels(data.training(0, 2), "reflection")}
    assert "tensorflow" not in sys.modules


def test_host_shards_form_global_batch_from_any_start(create_loader):
    sources = {"photos": samples.PHOTOS, "pairs": samples.PAIRS, "captured_share": 0.5}
    global_batch = list(create_loader(**sources).training(0, 3))[2]
    halves = [next(iter(create_loader(host=host, hosts=2, **sources).training(2, 3))) for host in (0, 1)]
    for name, array in global_batch.items():
        assert np.array_equal(np.concatenate([half[name] for half in halves]), array)
    assert not np.array_equal(halves[0]["transmission"], halves[1]["transmission"])


def test_cache_detects_changed_content_with_same_size_and_mtime(create_loader, tmp_path):
    photo = create_flat_photos(tmp_path / "photos", [10]) / "0.bmp.png"
    before, status = create_loader(photos=photo.parent), photo.stat()
    create_flat_photos(photo.parent, [200])
    os.utime(photo, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert photo.stat().st_size == status.st_size
    assert set(read_levels(before.training(0, 1))) == {10}
    assert set(read_levels(create_loader(photos=photo.parent).training(0, 1))) == {200}


def test_preparation_reports_and_skips_bad_files(create_loader, tmp_path, caplog):
    pairs = Path(shutil.copytree(samples.PAIRS, tmp_path / "pairs"))
    (pairs / "blended" / "rocket.jpg").write_text("broken")
    (pairs / "transmission" / "astronaut.jpg").unlink()
    [batch] = create_loader(pairs=pairs, captured_share=1.0).training(0, 1)
    assert "rocket.jpg" in caplog.text and "astronaut.jpg" in caplog.text
    assert batch["captured"].all() and batch["stereo"].all()
    assert 10 < psnr(batch["blended"][0, 0], batch["transmission"][0, 0]) < 40


def test_loader_rejects_missing_or_empty_sources(create_loader, tmp_path):
    with pytest.raises(ValueError, match="no training data"):
        create_loader()
    with pytest.raises(FileNotFoundError, match="is not a directory"):
        create_loader(photos=tmp_path / "absent")
    (create_flat_photos(tmp_path / "photos", []) / "bad.jpg").touch()
    with pytest.raises(ValueError, match="nothing usable"):
        create_loader(photos=tmp_path / "photos")


def test_preparation_normalizes_orientation_and_16_bit(create_loader, tmp_path, scene):
    gray, exif = scene[..., 1], Image.Exif()
    exif[0x0112] = 6
    for name in ("plain", "odd"):
        (tmp_path / name).mkdir()
    Image.fromarray(gray).save(tmp_path / "plain" / "a.png")
    Image.fromarray(np.rot90(gray) * np.uint16(257)).save(tmp_path / "odd" / "A é.PNG", exif=exif)
    [plain], [odd] = (create_loader(photos=tmp_path / name).training(0, 1) for name in ("plain", "odd"))
    assert psnr(plain["transmission"][0, 0], odd["transmission"][0, 0]) > 45


@pytest.mark.parametrize("layout", ["", "3x3", "3x3 lenslet"])
def test_light_field_yields_stereo_pairs_from_middle_row(create_loader, tmp_path, layout):
    grid = (20 * np.arange(9, dtype=np.uint8)).reshape(3, 3)
    (tmp_path / "fields" / "scene").mkdir(parents=True)
    if layout:
        mosaic = np.tile(grid, (40, 40)) if "lenslet" in layout else grid.repeat(40, 0).repeat(40, 1)
        Image.fromarray(mosaic).save(tmp_path / "fields" / "mosaic.png")
    else:
        for (row, column), level in np.ndenumerate(grid):
            Image.new("L", (40, 40), int(level)).save(tmp_path / "fields" / "scene" / f"v_{row}_{column}.png")
    [batch] = create_loader(32, light_fields=tmp_path / "fields", mosaic=layout, stereo_share=1.0).training(0, 1)
    views = batch["transmission"][:, :, 0, 0, 0]
    assert set(views.ravel()) == {60, 80, 100} and (views[:, 0] != views[:, 1]).all()


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ([f"input_Cam{i:03}" for i in range(81)] + ["valid_mask"], range(36, 45)),
        ([str(i) for i in (10, 9, 8)], [2, 1, 0]),
        ([f"out_{r:02}_{c:02}_-{r}7.5_{c}.25" for r in range(17) for c in range(17)], range(140, 149)),
    ],
)
def test_select_middle_row_parses_public_dataset_names(names, expected):
    paths = [Path(f"{name}.png") for name in names]
    assert light_fields.select_middle_row(paths) == [paths[i] for i in expected]


def create_texture(rng):
    blocks = rng.integers(0, 256, (20, 26, 3)) * rng.uniform(0.3, 1, 3)
    return cv2.resize(blocks.astype(np.uint8), (260, 200), interpolation=cv2.INTER_NEAREST)


def create_shifted_view(texture, rng):
    top, left = rng.integers(0, 40, 2)
    return np.uint8(texture[top : top + 160, left : left + 220] * rng.uniform(0.85, 1))


def split_images(images):
    jpegs = [cv2.imencode(".jpg", image)[1].tobytes() for image in images]
    return select_validation_indices(len(jpegs), jpegs.__getitem__)


@pytest.mark.parametrize("seed", range(3))
def test_split_keeps_views_of_one_scene_together(seed):
    rng = np.random.default_rng(seed)
    textures, scene_ids = [create_texture(rng) for _ in range(20)], rng.permutation(np.arange(60) // 3)
    indices = split_images([create_shifted_view(textures[scene_id], rng) for scene_id in scene_ids])
    assert indices == np.flatnonzero(scene_ids == scene_ids[0]).tolist()


def test_split_leaves_dominant_scene_for_training():
    rng = np.random.default_rng(0)
    texture = create_texture(rng)
    images = [create_shifted_view(texture if index < 17 else create_texture(rng), rng) for index in range(20)]
    assert split_images(images) == [17]


def test_remote_cache_serves_another_host_without_preparing(create_loader, tmp_path, monkeypatch):
    bucket = mock_bucket(monkeypatch)
    monkeypatch.chdir(tmp_path)
    options = {"photos": create_flat_photos(tmp_path / "photos", [10, 20, 30]), "cache": "gs://bucket/data"}
    monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path / "host0")
    expected = read_levels(create_loader(**options).training(0, 2))
    assert bucket.glob("gs://bucket/data/photos/*/1.0.0/*array_record*") and not Path("gs:").exists()
    monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path / "host1")
    monkeypatch.setattr(Photos, "download_and_prepare", lambda *_, **__: pytest.fail("prepared twice"))
    assert read_levels(create_loader(**options).training(0, 2)) == expected
