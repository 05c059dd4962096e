import gzip
import io
import struct
import zipfile
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import stripes, write_folder
from PIL import Image

import ssc_ensemble as ssc
from ssc_ensemble.data import catalog, sources

X, Y = stripes(20)
TEST = stripes(4, seed=1)
GREY = X[..., :1]


def fingerprint(source, **options):
    return ssc.load_dataset(source, **options).fingerprint


@pytest.mark.parametrize(
    "arrays",
    [
        {"X": X, "Y": Y},
        {"x_train": X / 255, "y_train": Y[:, None]},
        {"X_Train": X.astype("f4"), "y_train": np.eye(2)[Y]},
        {"images": X.transpose(0, 3, 1, 2), "labels": Y.astype("u1")},
        {"x": X[::-1].astype(">i4"), "y": Y[::-1].astype(float), "notes": np.array([{}])},
    ],
)
def test_every_npz_form_gives_the_same_data(tmp_path, arrays):
    np.savez(tmp_path / "data.npz", **arrays)
    assert fingerprint(tmp_path / "data.npz") == fingerprint((X, Y))


def test_in_memory_forms_agree():
    pairs = tf.data.Dataset.from_tensor_slices((X, Y))
    for source in (
        pairs,
        pairs.shuffle(20, seed=0).batch(3),
        pairs.map(lambda x, y: (x, tf.one_hot(y, 2))),
    ):
        assert fingerprint(source) == fingerprint((X, Y))
    assert fingerprint(
        tf.data.Dataset.from_tensor_slices((GREY[..., 0], Y)).batch(4)
    ) == fingerprint((GREY, Y))
    assert fingerprint((pairs, tf.data.Dataset.from_tensor_slices(TEST))) == fingerprint(
        ((X, Y), TEST)
    )
    signed = ssc.load_dataset((X / 127.5 - 1, Y), bounds=(-1, 1))
    np.testing.assert_allclose(signed.x_test, ssc.load_dataset((X, Y)).x_test, atol=1e-6)
    with pytest.raises(ValueError, match="repeat"):
        ssc.load_dataset(pairs.repeat())


def test_the_held_out_share_is_stratified_seeded_and_announced(caplog):
    x, y = stripes(100)[0], np.arange(100) < 30
    data = ssc.load_dataset((x, y))
    assert "holding out 20" in caplog.text
    assert np.bincount(data.y_test).tolist() == [14, 6]
    assert len({image.tobytes() for image in [*data.x_train, *data.x_test]}) == 100
    assert (data.x_train.dtype, data.x_train.max()) == (np.float32, np.float32(239) / 255)
    assert fingerprint((x, y), seed=1) != data.fingerprint


def test_folders_equal_arrays_and_follow_keras_order(tmp_path):
    names = ["Zèbre", "ant 猫"]
    write_folder(tmp_path, X, Y, names, ".PNG")
    expected = keras.utils.image_dataset_from_directory(tmp_path, verbose=False).class_names
    for stray in (
        ".DS_Store",
        "Zèbre/Thumbs.db",
        "Zèbre/._0.png",
        "__MACOSX/Zèbre/._0.png",
        ".ipynb_checkpoints/a.png",
    ):
        (tmp_path / stray).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / stray).write_bytes(b"junk")
    data = ssc.load_dataset(tmp_path)
    assert list(data.class_names) == expected == names
    assert data.fingerprint == fingerprint((X, Y))


def test_train_and_test_folders_match_classes_by_name(tmp_path):
    write_folder(tmp_path / "Train", X, Y, ["a", "b"])
    only_b = TEST[0][1::2], TEST[1][1::2]
    write_folder(tmp_path / "test", *only_b, ["a", "b"])
    assert fingerprint(tmp_path) == fingerprint(((X, Y), only_b))
    (tmp_path / "cats").mkdir()
    with pytest.raises(ValueError, match="ambiguous"):
        ssc.load_dataset(tmp_path)


def test_every_image_mode_reads_alike(tmp_path):
    grey = Image.fromarray(GREY[0, ..., 0])
    upright = Image.Exif()
    upright[0x0112] = 6
    grey.rotate(90, expand=True).save(tmp_path / "rotated.png", exif=upright)
    Image.fromarray(GREY[0, ..., 0].astype("u2") * 257).save(tmp_path / "deep.png")
    for mode in ("L", "LA", "P", "RGB", "RGBA"):
        grey.convert(mode).save(tmp_path / f"{mode}.png")
    for path in tmp_path.iterdir():
        for channels in (1, 3):
            expected = np.repeat(GREY[0] / np.float32(255), channels, axis=-1)
            np.testing.assert_array_equal(
                ssc.read_image(path, (12, 16, channels)), expected, path.name
            )


def test_mixed_sizes_are_resized_as_keras_does(tmp_path):
    write_folder(tmp_path, X[:4], Y[:4], ["a", "b"], ".JPEG")
    Image.fromarray(X[0]).resize((40, 31)).save(tmp_path / "a" / "big.png")
    with pytest.raises(ValueError, match="pass shape"):
        ssc.load_dataset(tmp_path)
    assert ssc.load_dataset(tmp_path, shape=(8, 6, 3)).image_shape == (8, 6, 3)
    images, _ = next(
        iter(
            keras.utils.image_dataset_from_directory(
                tmp_path, image_size=(8, 6), shuffle=False, verbose=False
            )
        )
    )
    np.testing.assert_allclose(
        ssc.read_image(tmp_path / "a" / "big.png", (8, 6, 3)), images[2] / 255, atol=1e-6
    )


@pytest.mark.parametrize(
    "arrays, cause",
    [
        ({"x": X / 100 - 1, "y": Y}, "scale is ambiguous"),
        ({"x": X / 200, "y": Y}, "scale is ambiguous"),
        ({"x": X // 200, "y": Y}, "ambiguous whether 1 is white"),
        ({"x": X[:, :3], "y": Y}, "which axis"),
        ({"x": X * np.nan, "y": Y}, "NaN"),
        ({"x": X, "y": Y[1:]}, "length 20"),
        ({"x": X, "X": X, "y": Y}, "letter case"),
        ({"x_train": X}, "y_train is missing"),
        ({"pictures": X}, "expected the keys"),
        ({"x": X, "y": Y.astype(object)}, "pickled"),
    ],
)
def test_a_bad_npz_is_named_with_its_cause(tmp_path, arrays, cause):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(ValueError, match=f"bad.npz.*{cause}"):
        ssc.load_dataset(tmp_path / "bad.npz")


def test_limits_apply_before_decoding(tmp_path, monkeypatch):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "|u1", "fortran_order": False, "shape": (10**8, 28, 28)}
    )
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
        archive.writestr("y.npy", header.getvalue())
    with pytest.raises(ValueError, match="limit is 4 GiB"):
        ssc.load_dataset(tmp_path / "huge.npz")

    Image.new("1", (8000, 8000)).save(tmp_path / "huge.png")
    (tmp_path / "huge.png").write_bytes((tmp_path / "huge.png").read_bytes()[:100])
    with pytest.raises(ValueError, match="huge.png.*limit"):
        ssc.read_image(tmp_path / "huge.png")

    monkeypatch.setattr(sources, "MAX_DECODED_BYTES", 10_000)
    with pytest.raises(ValueError, match="limit"):
        ssc.load_dataset(write_folder(tmp_path / "photos", X, Y, ["a", "b"]))


def test_hand_placed_data_comes_first_and_a_truncated_file_is_no_excuse_for_the_sample(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("SSC_ENSEMBLE_DATA", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mnist").mkdir()  # such as a results folder
    np.savez(tmp_path / "mnist.npz", x_train=X, y_train=Y, x_test=TEST[0], y_test=TEST[1])
    assert ssc.load_mnist_or_sample().fingerprint == fingerprint(((X, Y), TEST))
    (tmp_path / "mnist.npz").write_bytes((tmp_path / "mnist.npz").read_bytes()[:-200])
    with pytest.raises(ValueError, match="mnist.npz.*truncated"):
        ssc.load_mnist_or_sample()


def test_the_sample_never_passes_for_mnist(digits):
    assert (digits.name, len(digits.x_train), len(digits.x_test)) == ("mnist-sample", 4000, 1000)
    with pytest.raises(FileNotFoundError, match="SSC_ENSEMBLE_DATA"):
        ssc.load_dataset("mnist")
    with pytest.raises(FileNotFoundError, match="no such file, folder or"):
        ssc.load_dataset("photos-typo/")


def test_an_unreachable_host_stops_the_download(monkeypatch):
    def refuse(*_, **__):
        raise catalog.requests.ConnectionError

    monkeypatch.delenv("SSC_ENSEMBLE_OFFLINE")
    monkeypatch.setattr(catalog.requests, "head", refuse)
    monkeypatch.setattr(
        "tensorflow_datasets.core.DatasetBuilder.download_and_prepare",
        lambda _: pytest.fail("downloaded"),
    )
    with pytest.raises(FileNotFoundError, match="does not answer"):
        ssc.load_dataset("mnist")


def test_the_real_tfds_builder_on_local_files(tmp_path, monkeypatch, digits):
    import tensorflow_datasets as tfds
    from tensorflow_datasets.image_classification import mnist

    splits = [
        (np.rint(255 * digits.x_train[part]).astype("u1"), digits.y_train[part])
        for part in (slice(30), slice(30, 40))
    ]
    for prefix, (x, y) in zip(("train", "t10k"), splits, strict=True):
        (tmp_path / f"{prefix}-images-idx3-ubyte.gz").write_bytes(
            gzip.compress(struct.pack(">4i", 2051, len(x), 28, 28) + x.tobytes())
        )
        (tmp_path / f"{prefix}-labels-idx1-ubyte.gz").write_bytes(
            gzip.compress(struct.pack(">2i", 2049, len(y)) + y.astype("u1").tobytes())
        )
    monkeypatch.setattr(mnist.MNIST, "URL", f"{tmp_path}/")
    monkeypatch.setattr(mnist, "_TRAIN_EXAMPLES", 30)
    monkeypatch.setattr(mnist, "_TEST_EXAMPLES", 10)
    monkeypatch.setattr(tfds, "builder", partial(tfds.builder, data_dir=tmp_path / "prepared"))
    with monkeypatch.context() as online:
        online.delenv("SSC_ENSEMBLE_OFFLINE")
        built = ssc.load_dataset("mnist")
    assert built.source == "tensorflow-datasets"
    assert built.fingerprint == fingerprint("mnist") == fingerprint(tuple(splits))
