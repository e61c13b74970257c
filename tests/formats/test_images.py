import numpy as np
import pytest
from PIL import Image

import quantref as qr
from quantref import ops

GREY = (np.arange(48).reshape(6, 8) * 5).astype(np.uint8)
RGB = np.stack([GREY, 255 - GREY, GREY // 2], -1)


def model(shape):
    x = ops.variable("x", shape)
    return qr.Graph([x], [ops.relu(x)])


def fed(path, shape, preprocessing="pixels"):
    graph = model(shape)
    return [x["x"][0] for x in qr.feeds_for(graph, qr.load_samples(path, graph, preprocessing))]


@pytest.mark.parametrize(
    ("mode", "name"), [("RGB", "a.PNG"), ("RGBA", "a.png"), ("CMYK", "a.tif"), ("P", "a.gif")]
)
def test_colour_modes(tmp_path, mode, name):
    Image.fromarray(RGB).convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / name)
    (tmp_path / "Thumbs.db").write_text("stray")
    [sample] = fed(tmp_path, [1, 6, 8, 3])
    assert np.array_equal(sample, RGB)


@pytest.mark.parametrize("pixels", [GREY, GREY.astype(np.uint16) * 257])
def test_grey_suits_either_number_of_channels(tmp_path, pixels):
    Image.fromarray(pixels).save(tmp_path / "a.png")
    assert np.array_equal(fed(tmp_path, [1, 3, 6, 8])[0], [GREY] * 3)
    assert np.array_equal(fed(tmp_path, [1, 1, 6, 8])[0], [GREY])


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RGB)).save(tmp_path / "a.png", exif=exif)
    assert np.array_equal(fed(tmp_path, [1, 6, 8, 3])[0], RGB)


def test_the_centre_is_cropped_and_normalized(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    expected = (RGB[:, 1:7] / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    [sample] = fed(tmp_path, [1, 3, 6, 6], "imagenet")
    assert np.allclose(sample, expected.transpose(2, 0, 1), atol=1e-6)


def test_preprocessing_is_never_guessed(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    with pytest.raises(qr.QuantrefError, match="state their preprocessing"):
        qr.load_samples(tmp_path)
    with pytest.raises(qr.QuantrefError, match="set divide to 1"):
        qr.Preprocessing(mean=127.5, std=127.5)


def test_a_damaged_image_is_named(tmp_path):
    (tmp_path / "broken.jpg").write_bytes(b"\xff\xd8\xff")
    with pytest.raises(qr.QuantrefError, match=r"broken\.jpg"):
        fed(tmp_path, [1, 6, 8, 3])
