import numpy as np
import pytest
from PIL import Image, ImageDraw

from jaxrecon.data import picture_files
from jaxrecon.data.dataset import Dataset
from jaxrecon.data.photographs import frame_picture
from jaxrecon.errors import InputError


@pytest.fixture(scope="module")
def info(data):
    return Dataset(data).info


@pytest.fixture(scope="module")
def mask():
    """An L, off centre in a picture that is not square."""
    mask = Image.new("L", (300, 200))
    ImageDraw.Draw(mask).polygon([(30, 20), (60, 20), (60, 100), (110, 100), (110, 139), (30, 139)], fill=255)
    return mask


def painted(mask, background="white"):
    return Image.composite(Image.new("RGB", mask.size, (90, 90, 90)), Image.new("RGB", mask.size, background), mask)


def cluttered(mask):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (mask.height, mask.width, 3), np.uint8))
    return Image.composite(painted(mask), noise, mask)


def prepare_picture(picture, mask, info):
    """The tightest framing."""
    return frame_picture(picture, mask, info).pictures[-1]


def assert_alike(found, expected):
    assert np.abs(found.astype(int) - expected).mean() < 2.5


def test_the_object_is_put_at_the_usual_place_at_the_usual_sizes_and_not_squashed(info, mask):
    framings = frame_picture(painted(mask), None, info)
    for picture, outline, extent in zip(*framings, np.linspace(*info.framing.usual_extents, 8), strict=True):
        np.testing.assert_allclose(picture[..., 0], 255 - outline * (165 / 255), atol=2)
        rows, columns = np.nonzero(outline > 127)
        assert np.ptp(rows) + 1 == pytest.approx(32 * extent, abs=1.1)
        assert (np.ptp(columns) + 1) / (np.ptp(rows) + 1) == pytest.approx(81 / 120, abs=0.06)
        centre = np.array([rows.min() + rows.max() + 1, columns.min() + columns.max() + 1]) / 64
        np.testing.assert_allclose(centre, info.framing.usual_centre, atol=0.025)


def test_a_larger_picture_in_the_training_framing_keeps_it_as_a_choice(info, data):
    image = Dataset(data).views("train")[5]["image"]
    assert_alike(frame_picture(image.repeat(4, 0).repeat(4, 1), None, info).pictures[0], image)


def test_training_pictures_pass_unchanged(info, data):
    views = Dataset(data).views("train")
    for view in (views[index] for index in range(0, 384, 17)):
        np.testing.assert_array_equal(prepare_picture(view["image"], view["mask"], info), view["image"])
        assert_alike(prepare_picture(view["image"], None, info), view["image"])


def turned(image):
    exif = Image.Exif()
    exif[0x0112] = 6
    return image.rotate(90, expand=True), {"exif": exif}


SAVED = {
    "exif.jpg": lambda m: turned(painted(m)),
    "rgba.png": lambda m: (Image.merge("RGBA", [*cluttered(m).split(), m]), {}),
    "opaque.png": lambda m: (painted(m).convert("RGBA"), {}),
    "la.png": lambda m: (Image.merge("LA", [cluttered(m).convert("L"), m]), {}),
    "palette.png": lambda m: (painted(m).quantize(), {}),
    "keyed.png": lambda m: (painted(m, "red"), {"transparency": (255, 0, 0)}),
    "deep.png": lambda m: (Image.fromarray(np.asarray(painted(m).convert("L"), np.uint16) * 257), {}),
    "cmyk.jpg": lambda m: (painted(m).convert("CMYK"), {}),
    "green.JPG": lambda m: (painted(m, (40, 200, 60)), {"quality": 95}),
    "really_webp.png": lambda m: (painted(m), {"format": "WEBP"}),
    "large.jpg": lambda m: (painted(m).resize((4500, 3000)), {}),
}


@pytest.mark.parametrize("name", SAVED)
def test_pictures_as_people_save_them_give_the_clean_result(info, mask, tmp_path, name):
    image, options = SAVED[name](mask)
    image.save(tmp_path / name, **options)
    assert_alike(prepare_picture(tmp_path / name, None, info), prepare_picture(painted(mask), None, info))


def ids_in_a_palette(mask):
    image = Image.fromarray(np.asarray(mask) // 255 * (1 + np.arange(300, dtype=np.uint8) % 2))
    image.putpalette([255, 255, 255, 128, 0, 0, 0, 128, 0])
    return image


MASKS = {
    "bits.png": lambda m: m.convert("1"),
    "ones.png": lambda m: m.point(lambda x: x // 255),
    "deep.png": lambda m: Image.fromarray(np.asarray(m, np.uint16) * 257),
    "lossy.jpg": lambda m: m.convert("RGB"),
    "ids.png": ids_in_a_palette,
    "grey_palette.png": lambda m: m.convert("RGB").quantize(),
    "alpha.png": lambda m: Image.merge("LA", [Image.new("L", m.size), m]),
    "larger.png": lambda m: m.resize((600, 400), Image.Resampling.NEAREST),
}


@pytest.mark.parametrize("name", MASKS)
def test_masks_as_people_save_them_give_the_clean_result(info, mask, tmp_path, name):
    MASKS[name](mask).save(tmp_path / name)
    assert_alike(prepare_picture(cluttered(mask), tmp_path / name, info), prepare_picture(painted(mask), None, info))


def test_arrays_of_bytes_floats_and_booleans_agree(info, mask):
    pixels, inside = np.asarray(cluttered(mask)), np.asarray(mask)
    expected = prepare_picture(cluttered(mask), mask, info)
    deep = pixels.astype(np.uint16) * 257, inside.astype(np.uint16) * 257
    for picture, given in (
        deep,
        (pixels, inside > 0),
        (pixels / 255, inside / 255),
        (pixels.astype(int), inside // 255),
    ):
        np.testing.assert_array_equal(prepare_picture(picture, given, info), expected)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda m: (cluttered(m), None), "Give a mask"),
        (lambda m: (Image.new("RGB", (40, 40), "white"), None), "no object"),
        (lambda m: (painted(m), Image.new("L", m.size)), "is empty"),
        (lambda m: (painted(m), m.point(lambda x: 255 - x)), "inverted"),
        (lambda m: (painted(m), m.resize((200, 200))), "not the shape"),
        (lambda m: (np.asarray(painted(m)).transpose(2, 0, 1), None), r"\[height, width\]"),
        (lambda m: (np.asarray(painted(m), float), None), "floats from 0 to 1"),
    ],
)
def test_what_cannot_be_understood_is_refused_with_the_cause(info, mask, make, message):
    with pytest.raises(InputError, match=message):
        prepare_picture(*make(mask), info)


def test_damaged_and_oversized_files_are_named(info, mask, tmp_path, monkeypatch):
    cluttered(mask).save(tmp_path / "whole.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "whole.png").read_bytes()[:5000])
    (tmp_path / "empty.png").touch()
    for name in ("cut.png", "empty.png", "missing.png"):
        with pytest.raises(InputError, match=name):
            prepare_picture(tmp_path / name, None, info)
    monkeypatch.setattr(picture_files, "MAX_PIXELS", 1000)
    with pytest.raises(InputError, match="more than 1,000 pixels"):
        prepare_picture(tmp_path / "whole.png", None, info)
