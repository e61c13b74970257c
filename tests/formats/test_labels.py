from pathlib import Path

import numpy as np
import pytest

import quantref as qr

FILES = [Path("data", name) for name in ("a.png", "b.png", "c 1.png")]
LABELS = [7, 0, 12]


def from_text(tmp_path, text, files=(), encoding="utf-8"):
    (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
    return qr.load_labels(tmp_path / "labels.csv", files).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "7\n0\n12",
        "\ufefflabel\r\n7\r\n0\r\n12\r\n\r\n",
        "digit\n 7 \n0\n12\n",
        "7.0\n0.0\n12.0\n",
        "7.000000000000000000e+00\n0.000000000000000000e+00\n1.200000000000000000e+01\n",
        "7E+00\n0E+00\n1.2E+01\n",
        "id,label\n0,7\n1,0\n2,12\nTotal,19\n",
        ",label\n0,7\n1,0\n2,12\n",
        "# exported\nid;Class\n1;7,0\n2;0,0\n3;12,0\n",
    ],
)
def test_labels_in_order(tmp_path, text):
    assert from_text(tmp_path, text) == LABELS


@pytest.mark.parametrize(
    "text",
    [
        "file,label\nc 1.png,12\na.png,7\nb.png,0\n",
        "b.png\t0\na.png\t7\nc 1.png\t12\nother.png\t3\n",
        'Test set\n\nLabel;Image\n7;"a"\n0;"b"\n12;"c 1"\n',
        "path,class\nC:\\data\\a.png,7\nC:\\data\\b.png,0\nC:\\data\\c 1.png,12\n",
    ],
)
def test_labels_by_file_name(tmp_path, text):
    assert from_text(tmp_path, text, FILES) == LABELS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no labels"),
        ("0,7\n1,0\n2,12\n", "header with 'label'"),
        ("NaN\n7\n0\n", "line 1 holds"),
        ("#N/A\n7\n0\n", "line 1 holds"),
        ("id\n0\n1\n2\n", "header with 'label'"),
        ("label\n7\ncat\n12\n", "line 3: 'cat'"),
        ("label\n7\n-1\n12\n", "line 3: '-1'"),
        ("label\n7\n0.5\n12\n", "line 3: '0.5'"),
        ("a.png,7\nb.png,0\n", "no label, such as .*c 1.png"),
        ("a.png,7\na.png,8\n", "two different labels"),
        ("x.png,7\ny.png,0\nz.png,12\n", "none of its columns names"),
    ],
)
def test_doubtful_labels_are_refused(tmp_path, text, message):
    with pytest.raises(qr.QuantrefError, match=f"labels.csv.*{message}"):
        from_text(tmp_path, text, FILES)


def test_another_encoding_is_named(tmp_path):
    with pytest.raises(qr.QuantrefError, match="UTF-8"):
        from_text(tmp_path, "7\n0\n", encoding="utf-16")


def test_arrays():
    for array in (LABELS, np.array(LABELS, float)[:, None], np.eye(13)[LABELS]):
        assert qr.load_labels(array).tolist() == LABELS
    for array in ([0.5], [-1], [np.nan], ["cat"], np.full((2, 3), 0.3)):
        with pytest.raises(qr.QuantrefError, match="label"):
            qr.load_labels(array)


def test_file_names():
    files = [Path("007_cock.jpg"), Path("0.jpg"), Path("12-finch.jpg")]
    assert qr.load_labels("filenames", files).tolist() == LABELS
    with pytest.raises(qr.QuantrefError, match=r"a\.png does not start"):
        qr.load_labels("filenames", FILES)


def test_class_folders(tmp_path):
    for name in ("named/dog", "named/cat", "named/emu", "numbered/10", "numbered/2"):
        (tmp_path / name).mkdir(parents=True)
    named = [tmp_path / "named" / name for name in ("emu/1.png", "cat/1.png")]
    assert qr.load_labels(tmp_path / "named", named, 3).tolist() == [2, 0]
    with pytest.raises(qr.QuantrefError, match="3 class folders, but the model has 1000"):
        qr.load_labels(tmp_path / "named", named, 1000)
    numbered = [tmp_path / "numbered" / name for name in ("10/1.png", "2/1.png")]
    assert qr.load_labels(tmp_path / "numbered", numbered, 1000).tolist() == [10, 2]
