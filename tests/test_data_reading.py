"""Files as people really keep them: each is read rightly, or counted, or refused by name."""

import contextvars
import json
import struct
import tracemalloc
import warnings
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import stripes, write_folder
from PIL import Image, ImageOps

import ssc_ensemble as ssc
from ssc_ensemble.common.wording import on_command_line
from ssc_ensemble.data import Origin, load_audit_images, read_class_names, sources
from ssc_ensemble.data.identity import pack_digests

X, Y = stripes(20)
FRESH = stripes(6, seed=1)
NAMES = ["cat", "dog"]
BOTH = ssc.load_dataset(((X, Y), FRESH))


def labels_by_image(x, y):
    return {
        np.rint(255 * image).astype("u1").tobytes(): label
        for image, label in zip(x, y, strict=True)
    }


@pytest.mark.parametrize(
    "train, test",
    [
        ("training", "testing"),
        ("Train", "Validation"),
        ("training_set", "test_set"),
        ("seg_train", "seg_test"),
        ("TrainData", "val2017"),
    ],
)
def test_splits_are_known_by_their_usual_names(tmp_path, train, test):
    write_folder(tmp_path / train, X, Y, NAMES)
    write_folder(tmp_path / test, *FRESH, NAMES)
    data = ssc.load_dataset(tmp_path)
    assert (data.fingerprint, data.class_names) == (BOTH.fingerprint, ("cat", "dog"))
    assert (data.reading.splits, data.reading.origin) == ({train: 20, test: 6}, Origin.OWN_SPLIT)
    assert data.reading.class_counts == {"cat": 3, "dog": 3}


def test_an_unlabelled_test_folder_gives_way_to_the_validation_split(tmp_path):
    write_folder(tmp_path / "train", X, Y, NAMES)
    write_folder(tmp_path / "val", *FRESH, NAMES)
    write_folder(tmp_path, X[:3], [0] * 3, ["test"])
    data = ssc.load_dataset(tmp_path)
    assert data.fingerprint == BOTH.fingerprint
    assert data.reading.notices() == ["The folder 'test', with 3 images, is not used."]


@pytest.mark.parametrize("outer", [["monday", "tuesday"], ["train/a", "train/b"], ["unzipped"]])
def test_classes_that_hold_the_same_subfolders_are_ambiguous(tmp_path, outer):
    for folder in outer:
        write_folder(tmp_path / folder, X, Y, NAMES)
    with pytest.raises(ValueError, match="ambiguous whether the classes are .* 'cat', 'dog'"):
        ssc.load_dataset(tmp_path)


@pytest.mark.parametrize(
    "folders, names",
    [
        (["bus", "train"], None),
        (["cat/images", "dog/images"], None),
        (["cat/indoors", "dog/outdoors"], None),
        (["bus/2024", "train/2024"], ["bus", "train"]),
    ],
)
def test_classes_that_only_look_like_splits(tmp_path, folders, names):
    data = ssc.load_dataset(write_folder(tmp_path, X, Y, folders), class_names=names)
    assert data.fingerprint == ssc.load_dataset((X, Y)).fingerprint


def test_other_formats_and_linked_folders_are_read_and_the_rest_is_counted(tmp_path, caplog):
    root = write_folder(tmp_path / "photos", X[:10], Y[:10], NAMES, ".tif")
    write_folder(tmp_path / "elsewhere", X[10:18], Y[10:18], NAMES, ".ppm")
    for name in NAMES:
        (root / name / "more").symlink_to(tmp_path / "elsewhere" / name)
    (root / "cat" / "up").symlink_to(root)
    (root / "cat" / "gone.png").symlink_to(tmp_path / "absent.png")
    Image.fromarray(X[18]).save(root / "cat" / "no suffix", "PNG")
    Image.fromarray(X[19]).save(root / "dog" / "saved.jfif")
    Image.fromarray(X[0]).save(root / "preview.png")
    (root / "dog" / "phone.heic").write_bytes(b"\0\0\0\x18ftypheic")
    data = ssc.load_dataset(root)
    found = labels_by_image([*data.x_train, *data.x_test], [*data.y_train, *data.y_test])
    assert len(found) == 20
    assert labels_by_image(X[:19] / 255, Y[:19]).items() <= found.items()
    assert set(data.reading.skipped) == {"cat/up", "cat/gone.png", "dog/phone.heic", "preview.png"}
    assert "Skipped 4 files" in caplog.text
    assert json.loads(json.dumps(data.reading.to_dict()))["origin"] == "held out"


def test_an_empty_class_folder_is_named(tmp_path):
    write_folder(tmp_path, X, Y, NAMES)
    (tmp_path / "bird").mkdir()
    for known in ({}, {"classes": 3}):
        with pytest.raises(ValueError, match="'bird' is empty"):
            ssc.load_dataset(tmp_path, **known)
    images = load_audit_images(tmp_path, class_names=["bird", *NAMES])
    assert set(images.y) == {1, 2}
    assert "/bird" in " ".join(images.reading.notices())


def test_a_stray_subfolder_does_not_make_a_class_of_a_flat_folder(tmp_path):
    write_folder(tmp_path, X, [1] + [0] * 19, [".", "thumbnails"])
    with pytest.raises(ValueError, match="most images lie beside 'thumbnails'"):
        load_audit_images(tmp_path)


@pytest.mark.parametrize("ink", [(255, 255, 255), (0, 0, 0), (200, 0, 0)])
@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_a_picture_that_is_only_in_the_alpha_channel_is_refused(tmp_path, ink, mode):
    drawing = Image.new("RGBA", (16, 12), ink)
    drawing.putalpha(Image.fromarray(X[0, ..., 0]))
    drawing.convert(mode).save(tmp_path / "drawing.png")
    with pytest.raises(ValueError, match="drawing.png.*only in its alpha channel"):
        ssc.read_image(tmp_path / "drawing.png")


def test_a_photo_with_transparent_parts_keeps_its_colours(tmp_path):
    Image.fromarray(np.dstack([X[0], X[1, ..., 0]])).save(tmp_path / "cut-out.png")
    np.testing.assert_array_equal(ssc.read_image(tmp_path / "cut-out.png"), X[0] / np.float32(255))


def test_a_mistyped_exif_tag_does_not_stop_the_rotation(tmp_path):
    orientation, resolution_as_text = (0x0112, 3, 1, b"\6\0\0\0"), (0x011A, 2, 3, b"72\0\0")
    tags = b"".join(struct.pack("<HHI4s", *tag) for tag in (orientation, resolution_as_text))
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    Image.fromarray(X[0]).save(tmp_path / "plain.jpg")
    Image.fromarray(X[0]).save(tmp_path / "turned.jpg", exif=exif)
    expected = np.rot90(ssc.read_image(tmp_path / "plain.jpg"), -1)
    np.testing.assert_array_equal(ssc.read_image(tmp_path / "turned.jpg"), expected)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_turned_as_pillow_does(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    for name in ("turned.png", f"turned{suffix}"):
        Image.fromarray(X[0]).save(tmp_path / name, exif=exif)
    with Image.open(tmp_path / "turned.png") as image:
        expected = np.asarray(ImageOps.exif_transpose(image)) / np.float32(255)
    np.testing.assert_array_equal(ssc.read_image(tmp_path / f"turned{suffix}"), expected)


def test_a_float_tiff_is_read_only_if_its_scale_is_plain(tmp_path):
    grey = X[0, ..., 0].astype("f4")
    Image.fromarray(grey / 255).save(tmp_path / "unit.tif")
    np.testing.assert_allclose(ssc.read_image(tmp_path / "unit.tif")[..., 0], grey / 255, atol=1e-5)
    Image.fromarray(grey * 10).save(tmp_path / "counts.tif")
    with pytest.raises(ValueError, match="counts.tif.*scale is ambiguous"):
        ssc.read_image(tmp_path / "counts.tif")


@pytest.mark.parametrize(
    "x, y", [("x_val", "y_val"), ("X_valid", "y_valid"), ("val_images", "val_labels")]
)
def test_a_validation_split_in_an_npz_is_the_test_split(tmp_path, x, y):
    arrays = {"x_train": np.asfortranarray(X), "y_train": Y, x: FRESH[0], y: FRESH[1]}
    np.savez_compressed(tmp_path / "data.npz", **arrays)
    assert ssc.load_dataset(tmp_path / "data.npz").fingerprint == BOTH.fingerprint
    other = stripes(4, seed=2)
    np.savez(tmp_path / "data.npz", **arrays, x_test=other[0], y_test=other[1])
    reading = ssc.load_dataset(tmp_path / "data.npz").reading
    assert reading.splits == {"x_train": 20, "x_test": 4}
    assert x.lower() in reading.notices()[0]


def test_only_the_splits_that_are_used_count_towards_the_limit(monkeypatch):
    import tensorflow_datasets as tfds

    stored = {"train": (X, Y), "test": (X, np.full(20, -1)), "validation": FRESH}
    sizes = {name: len(y) for name, (_, y) in stored.items()} | {"extra": 10**9}
    features = {
        "image": tfds.features.Image(shape=X.shape[1:]),
        "label": tfds.features.ClassLabel(names=NAMES),
    }
    builder = SimpleNamespace(
        info=SimpleNamespace(
            supervised_keys=None,
            features=features,
            splits={name: SimpleNamespace(num_examples=size) for name, size in sizes.items()},
        ),
        is_prepared=lambda: True,
        as_dataset=lambda split: tf.data.Dataset.from_tensor_slices(
            dict(zip(features, stored[split], strict=True))
        ),
    )
    monkeypatch.setattr(tfds, "builder", lambda _: builder)
    data = ssc.load_dataset("svhn_cropped")
    assert data.fingerprint == BOTH.fingerprint
    assert data.reading.notices() == ["These splits are not used: 'extra', 'test'."]


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_an_audit_never_holds_the_training_split_and_training_holds_it_once(tmp_path):
    x = np.random.default_rng(0).random((2000, 64, 64, 3), "f4")
    y, path = np.arange(2000) % 2, tmp_path / "large.npz"
    np.savez(path, x_train=x[20:], y_train=y[20:], x_test=x[:20], y_test=y[:20])
    assert peak_bytes(lambda: load_audit_images(path, 4)) < 0.25 * x.nbytes
    assert peak_bytes(lambda: ssc.load_dataset(path)) < 1.25 * x.nbytes


def test_an_audit_samples_a_folder_that_is_too_large_to_hold(tmp_path, monkeypatch):
    write_folder(tmp_path, X, Y, NAMES)
    expected = load_audit_images(tmp_path).x[:4]
    monkeypatch.setattr(sources, "MAX_DECODED_BYTES", expected.nbytes)
    np.testing.assert_array_equal(load_audit_images(tmp_path, 4).x, expected)


def test_open_sizes_fix_the_channels_and_mixed_sizes_name_the_readers_option(tmp_path):
    write_folder(tmp_path, X[..., :1], Y, NAMES)
    assert ssc.load_dataset(tmp_path).image_shape == (12, 16, 1)
    for source in (tmp_path, (X[..., 0], Y)):
        assert ssc.load_dataset(source, shape=(None, None, 3)).image_shape == (12, 16, 3)
    Image.fromarray(X[0]).save(tmp_path / "dog" / "z.png")
    assert ssc.load_dataset(tmp_path).image_shape == (12, 16, 3)
    Image.fromarray(X[0, :8]).save(tmp_path / "dog" / "z.png")
    command = contextvars.copy_context()
    command.run(on_command_line.set, True)
    with pytest.raises(ValueError, match="z.png.*pass --shape"):
        command.run(load_audit_images, tmp_path, shape=(None, None, 3))
    cropped = load_audit_images(tmp_path, shape=(4, 4, 1), resize=lambda pixels: pixels[:4, :4])
    assert (
        labels_by_image(X[:, :4, :4, :1] / 255, Y).keys()
        <= labels_by_image(cropped.x, cropped.y).keys()
    )


def test_test_images_that_are_training_images_are_left_out(caplog):
    mixed = np.concatenate([X[:5], FRESH[0]]), np.concatenate([1 - Y[:5], FRESH[1]])
    data, images = (load(((X, Y), mixed)) for load in (ssc.load_dataset, load_audit_images))
    assert data.fingerprint == BOTH.fingerprint
    np.testing.assert_array_equal(images.x, BOTH.x_test)
    assert images.reading == data.reading
    assert (data.reading.duplicates, data.reading.test_images) == (5, 6)
    assert "Left out 5 test images" in caplog.text
    for load in (ssc.load_dataset, load_audit_images):
        with pytest.raises(ValueError, match="all 4 images to test on are also training images"):
            load(((X, Y), (X[:4], Y[:4])))


def test_a_copy_of_a_training_image_is_never_held_out():
    data = ssc.load_dataset((X[:11].repeat(2, axis=0), np.zeros(22, int)))  # a fifth is 2.5 pairs
    assert data.reading.duplicates == 1
    assert (
        not labels_by_image(data.x_test, data.y_test).keys()
        & labels_by_image(data.x_train, data.y_train).keys()
    )


def test_images_are_held_out_only_for_a_guard_that_was_trained_on_them(tmp_path):
    data = ssc.load_dataset(write_folder(tmp_path, X, Y, NAMES))
    for record in (b"", pack_digests(FRESH[0] / 255)):
        images = load_audit_images(tmp_path, trained_on=record)
        assert (len(images.x), images.reading.origin) == (20, Origin.ALL_IMAGES)
        assert "cannot know" in images.reading.notices()[0]
    for record in (None, pack_digests(data.x_train)):
        images = load_audit_images(tmp_path, trained_on=record)
        np.testing.assert_array_equal(images.x, data.x_test)
        assert images.reading.origin is Origin.HELD_OUT
    write_folder(tmp_path, *FRESH, ["cat/new", "dog/newer"])
    assert len(load_audit_images(tmp_path, trained_on=pack_digests(data.x_train)).x) == 4 + 6


def test_a_flat_folder_is_audited_without_labels_and_not_trained_on(tmp_path):
    write_folder(tmp_path, X, [0] * 20, ["."])
    (tmp_path / "notes").mkdir()
    images = load_audit_images(tmp_path, classes=1000, trained_on=None)
    assert (len(images.x), images.y, images.reading.class_counts) == (20, None, {})
    with pytest.raises(ValueError, match="no labels to train on"):
        ssc.load_dataset(tmp_path)


@pytest.mark.parametrize(
    "folders, known, outputs",
    [
        (["cat", "dog"], {"class_names": ["dog", "cat"]}, [1, 0]),
        (
            ["Golden_Retriever", "e\u0301meu"],
            {"class_names": ["émeu", "ant", "golden retriever"]},
            [2, 0],
        ),
        (
            ["n02123045", "tiger cat"],
            {"class_names": ["n02123159 tiger cat", "n02123045 tabby, tabby cat"]},
            [1, 0],
        ),
        (["10", "2"], {"class_names": list(map(str, range(12)))}, [10, 2]),
        (["281", "7"], {"classes": 1000}, [281, 7]),
        (["0", "1"], {"class_names": NAMES}, [0, 1]),
        (["cat", "dog"], {"class_names": ["0", "1"]}, [0, 1]),
    ],
)
def test_classes_are_matched_by_name(tmp_path, folders, known, outputs):
    write_folder(tmp_path / "photos", X, Y, folders)
    np.savez(tmp_path / "photos.npz", x=X, y=Y, class_names=folders)
    expected = labels_by_image(X / 255, np.take(outputs, Y))
    for source in (tmp_path / "photos", tmp_path / "photos.npz"):
        images = load_audit_images(source, **known)
        assert labels_by_image(images.x, images.y) == expected
    loaded = ssc.load_dataset(ssc.load_dataset(tmp_path / "photos"), **known)
    assert labels_by_image(loaded.x_train, loaded.y_train).items() <= expected.items()


@pytest.mark.parametrize(
    "known, cause",
    [
        ({"class_names": ["cat", "wolf"]}, "no class named 'dog'"),
        ({"class_names": ["cat", "dog", "dog"]}, r"'dog' could be any of .*\[1, 2\]"),
        ({"classes": 1000}, "2 classes .* the model has 1000.*class_names"),
        ({"class_names": NAMES, "classes": 10}, "2 class names, but the model has 10"),
    ],
)
def test_classes_that_cannot_be_matched_are_named(tmp_path, known, cause):
    with pytest.raises(ValueError, match=cause):
        load_audit_images(write_folder(tmp_path, X, Y, NAMES), **known)


def test_too_few_class_names_for_the_labels(tmp_path):
    np.savez(tmp_path / "data.npz", x=X, y=np.arange(20) % 10, class_names=list("abcde"))
    with pytest.raises(
        ValueError, match="data.npz has the label 5, out of range for 5 class names"
    ):
        ssc.load_dataset(tmp_path / "data.npz")


@pytest.mark.parametrize(
    "text, encoding",
    [
        ("7 up\némeu\n", "utf-8"),
        ("7 up \r\n\r\némeu", "utf-8-sig"),
        ("7 up\r\némeu\r\n", "utf-16"),
        ("1,émeu\n0,7 up\n", "utf-8"),
        ('index,name\n0,"7 up"\n1,émeu\n', "utf-8"),
        ('["7 up", "émeu"]', "utf-8"),
        ('{"1": "émeu", "0": ["7", "up"]}', "utf-8"),
        ('{"émeu": 1, "7 up": 0}', "utf-8"),
    ],
)
def test_class_names_as_people_save_them(tmp_path, text, encoding):
    (tmp_path / "classes").write_bytes(text.encode(encoding))
    assert read_class_names(tmp_path / "classes") == ("7 up", "émeu")


@pytest.mark.parametrize("content", [b"", b"\xe9meu\ncat", b'{"1": "a", "2": "b"}', b'["a", '])
def test_a_bad_list_of_class_names_is_named(tmp_path, content):
    (tmp_path / "classes").write_bytes(content)
    with pytest.raises(ValueError, match="classes: "):
        read_class_names(tmp_path / "classes")


def test_a_large_folder_is_read_as_keras_reads_it_and_leaves_the_warning_filters(tmp_path):
    x, y = stripes(150, (20, 24, 3))
    x[::2, 10] = 7  # a grey middle row does not make a grey image
    filters = list(warnings.filters)
    data = ssc.load_audit_images(write_folder(tmp_path, x, y, "ab"), shape=(9, 7, 3))
    assert warnings.filters == filters
    expected = keras.utils.image_dataset_from_directory(
        tmp_path, image_size=(9, 7), batch_size=None
    )
    pairs = {(image.numpy() / np.float32(255)).tobytes(): label for image, label in expected}
    assert [pairs[image.tobytes()] for image in data.x] == list(data.y) and len(data.y) == 150
