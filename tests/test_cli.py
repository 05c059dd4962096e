import csv
import errno
import io
import json
import os
import re
import shutil
import sys
import zipfile
from types import SimpleNamespace

import h5py
import keras
import numpy as np
import pytest
from helpers import behind, python, stripes, write_folder
from keras import layers
from PIL import Image
from stand_ins import COLOUR_NAMES, as_bytes, colour_model, keras_mode, pipeline, swatches

import ssc_ensemble as ssc

NAMES = ["<b>chat", "=chien é"]


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """A folder with photos, a model that takes 0-255, and an ensemble around it."""
    folder = tmp_path_factory.mktemp("work")
    x, y = stripes(80)
    write_folder(folder / "photos", x, y, NAMES)
    np.savez(folder / "photos.npz", x=x, y=y)
    keras.utils.set_random_seed(0)
    body = [
        layers.Rescaling(1 / 255),
        layers.Flatten(),
        layers.Dense(8, "relu"),
        layers.Dense(2, "softmax"),
    ]
    model = keras.Sequential([keras.Input(x.shape[1:]), *body])
    ssc.training.fit(model, x.astype("f4"), y, ssc.training.Schedule(10, 8), bounds=(0, 255))
    model.save(folder / "model.keras")
    model.save(folder / "model.h5")
    ssc.Ensemble(model, [], (0, 255), NAMES, min_margin=1).save(folder / "guard.keras")
    return folder


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    """A folder with ten classes of swatches, and models of them that take pixels in three ways."""
    folder = tmp_path_factory.mktemp("colours")
    x, y = swatches(150)
    write_folder(folder / "photos", as_bytes(x), y, COLOUR_NAMES)
    (folder / "classes.txt").write_text("\n".join(COLOUR_NAMES))
    colour_model().save(folder / "plain.keras")
    colour_model(keras_mode("caffe")).save(folder / "caffe.keras")
    colour_model(keras_mode("torch")).save(folder / "torch.keras")
    return folder


@pytest.fixture
def audit(cli, colours):
    """A short audit's status, its JSON, and its standard error."""

    def run(model, *options, data="photos", eps="4/255"):
        short = "--json", "--images", 20, "--effort", 0.2, "--eps", eps
        status, text, error = cli(
            "audit", colours / model, "--data", colours / data, *short, *options
        )
        return status, text and json.loads(text), error

    return run


def test_protect_then_detect(cli, work, tmp_path):
    out, before = tmp_path / "guard.keras", (work / "model.h5").read_bytes()
    out.write_text("old")
    command = (
        "protect",
        work / "model.h5",
        "--data",
        work / "photos",
        "--out",
        out,
        "--bounds",
        0,
        255,
        "--epochs",
        5,
    )
    status, _, error = cli(*command)
    assert (status, out.read_text()) == (1, "old")
    assert "--force" in error

    status, text, _ = cli(*command, "--force")
    assert status == 0
    assert all(
        words in text
        for words in ("accuracy: 100.0% (16/16", "false-positive rate", "undetected error")
    )
    assert (work / "model.h5").read_bytes() == before
    saved = keras.saving.load_model(out)
    assert (saved.bounds, list(saved.class_names), len(saved.detectors)) == ((0, 255), NAMES, 2)
    assert cli("detect", out, work / "photos" / NAMES[1] / "1.png")[1].split("\t")[1:3] == [
        NAMES[1],
        "ok",
    ]


def test_audit_outputs_and_exit_status(cli, work, tmp_path):
    command = "audit", work / "guard.keras", "--json", "--max-error", 0.5
    page, images = tmp_path / "audit.html", tmp_path / "images.npz"
    status, text, _ = cli(
        *command, "--data", work / "photos", "--eps", 120, "--html", page, "--save-images", images
    )
    assert (status, json.loads(text)["undetected_error"]) == (3, 1)
    assert "&lt;b&gt;chat" in page.read_text("utf-8")
    assert "<b>" not in page.read_text("utf-8")
    assert "120 grey levels" in page.read_text("utf-8")
    with np.load(images) as saved:
        assert 1 < np.abs(saved["x_adv"] - saved["x"]).max() <= 120.001

    results = [
        cli(*command, "--data", work / data, "--eps", "1/2") for data in ("photos", "photos.npz")
    ]
    assert [status for status, _, _ in results] == [0, 0]
    folder, archive = (json.loads(text) for _, text, _ in results)
    assert folder.pop("reading")["class_counts"] == archive.pop("reading")["class_counts"]
    assert folder == archive
    assert (folder["eps"], folder["eps_grey_levels"]) == (0.5, 0.5)


def test_detect_streams_and_survives_bad_files(cli, work, tmp_path, monkeypatch):
    good = sorted((work / "photos").glob("*/*.png"))
    (tmp_path / "cut.png").write_bytes(good[0].read_bytes()[:200])
    Image.new("L", (50, 20), 128).save(tmp_path / "flat\n.jpg")
    files = [tmp_path / "cut.png", *good, tmp_path / "absent.png", tmp_path / "flat\n.jpg"]
    status, text, error = cli("detect", work / "guard.keras", "--json", *files)
    rows = [json.loads(line) for line in text.splitlines()]
    assert status == 1
    assert [row["class"] for row in rows[:-1]] == [path.parent.name for path in good]
    assert rows[-1]["file"].endswith("flat\n.jpg")
    assert [
        name in line
        for name, line in zip(["cut.png", "absent.png"], error.splitlines(), strict=True)
    ] == [True] * 2

    monkeypatch.setattr(sys, "stdin", io.StringIO(f"\ufeff{good[-1]}\r\n\n"))
    status, text, _ = cli("detect", work / "guard.keras", "--csv", "-")
    (row,) = csv.DictReader(io.StringIO(text))
    assert (status, row["class"], float(row["score"])) == (
        0,
        "'=chien é",
        pytest.approx(rows[-2]["score"], abs=1e-3),
    )


def test_harden_writes_an_ensemble(cli, work, tmp_path):
    out = tmp_path / "hard.keras"
    status, text, _ = cli(
        "harden",
        "--data",
        work / "photos",
        "--out",
        out,
        "--eps",
        "8/255",
        "--false-positive-rate",
        0.2,
        "--members",
        2,
        "--epochs",
        1,
    )
    saved = keras.saving.load_model(out)
    assert (status, len(saved.members), list(saved.class_names)) == (0, 2, NAMES)
    assert "undetected error" in text


def test_harden_fine_tunes_a_model_and_compares_it(cli, work, tmp_path):
    model, out = work / "model.keras", tmp_path / "hard.keras"
    before = model.read_bytes()
    options = ("--data", work / "photos", "--bounds", 0, 255, "--false-positive-rate", 0.2)
    status, text, _ = cli("harden", model, *options, "--out", out, "--eps", 400, "--norm", 2)
    assert (status, model.read_bytes() == before) == (0, True)
    assert re.search(r"Before +After", text) and "L2 eps = 400" in text
    saved, data = keras.saving.load_model(out), ssc.load_dataset(work / "photos")
    errors = [
        ssc.audit(each, 255 * data.x_test, data.y_test, 400, norm=2, bounds=(0, 255))
        for each in (keras.saving.load_model(model), saved)
    ]
    counts = [f"{each.undetected_error.count}/{len(data.x_test)}" for each in errors]
    assert re.findall(r"\d+/\d+", re.search("undetected error.*", text)[0]) == counts
    assert list(saved.class_names) == NAMES
    for arguments, cause in [
        ((model, "--out", model, "--force"), "also an input"),
        ((work / "guard.keras", "--out", tmp_path / "b.keras"), "ensemble already"),
        (("--preprocess", "tf", "--out", tmp_path / "b.keras"), "name the model"),
    ]:
        status, _, error = cli("harden", *arguments, *options)
        assert (status, cause in error) == (1, True)


def test_refusals_are_one_line_that_names_the_file(cli, work, tmp_path):
    (tmp_path / "cut.keras").write_bytes((work / "model.keras").read_bytes()[:500])
    (tmp_path / "junk.h5").write_text("junk")
    np.savez(tmp_path / "small.npz", x=stripes(8, (6, 6, 3))[0], y=[0, 1] * 4)
    np.savez(tmp_path / "swapped.npz", x=stripes(40)[0], y=1 - stripes(40)[1])
    unsafe = keras.Sequential(
        [keras.Input((12, 16, 3)), layers.Lambda(lambda x: x), layers.Flatten(), layers.Dense(2)]
    )
    blind = behind(
        keras.saving.load_model(work / "model.keras"), layers.Rescaling(1, -20), layers.ReLU()
    )
    blind.save(tmp_path / "bytes.keras")
    unsafe.save(tmp_path / "unsafe.keras")
    unsafe.save(tmp_path / "unsafe.h5")
    for model, data, words in [
        (tmp_path / "cut.keras", work / "photos", "cut.keras: cannot load"),
        (tmp_path / "junk.h5", work / "photos", "junk.h5: cannot load"),
        (tmp_path / "absent.keras", work / "photos", "absent.keras: no such file"),
        (tmp_path / "unsafe.keras", work / "photos", "safe mode"),
        (tmp_path / "unsafe.h5", work / "photos", "safe mode"),
        (work / "guard.keras", tmp_path / "small.npz", "small.npz: the images have shape"),
        (work / "guard.keras", tmp_path / "swapped.npz", "class order"),
        (tmp_path / "bytes.keras", work / "photos", "--bounds"),
    ]:
        status, text, error = cli("audit", model, "--data", data, "--eps", 0.1)
        assert (status, text, error.count("\n")) == (1, "", 1), words
        assert words in error
    assert (
        "also an input"
        in cli(
            "protect",
            work / "model.keras",
            "--data",
            work / "photos",
            "--out",
            work / "model.keras",
            "--force",
        )[2]
    )


def test_a_real_process_prints_nothing_but_the_error(tmp_path):
    (tmp_path / "junk.keras").write_text("junk")
    run = python("-m", "ssc_cli", "detect", tmp_path / "junk.keras", "a.png")
    assert (run.returncode, run.stderr.count("\n")) == (1, 1), run.stderr


def test_help_imports_nothing_heavy():
    run = python("-X", "importtime", "-m", "ssc_cli", "audit", "--help")
    assert "--max-error" in run.stdout
    assert not any(name in run.stderr for name in ("tensorflow", "keras", "numpy"))


def test_the_preprocessing_that_is_advised_works(audit):
    status, _, error = audit("caffe.keras", "--bounds", -124, 152, eps=4)
    assert status == 1
    assert "use --preprocess caffe in place of the range" in error
    expected = audit("plain.keras")[1]["undetected_error"]
    for model, *options in [
        ("caffe.keras", "--preprocess", "caffe"),
        ("torch.keras", "--mean", 0.485, 0.456, 0.406, "--std", "0.229,0.224,0.225"),
    ]:
        status, result, _ = audit(model, *options)
        assert (status, result["accuracy"], result["eps_grey_levels"]) == (0, 1, 4)
        assert result["undetected_error"] == pytest.approx(expected, abs=0.051)
    assert audit("caffe.keras", "--no-check-accuracy")[0] == 0
    assert "leave out --bounds" in audit("caffe.keras", "--preprocess", "tf", "--bounds", 0, 255)[2]


def test_a_guard_keeps_its_preprocessing_and_holds_out_its_training_images(
    cli, audit, colours, tmp_path
):
    out = tmp_path / "guard.keras"
    status, text, _ = cli(
        *("protect", colours / "caffe.keras", "--data", colours / "photos", "--out", out),
        *("--preprocess", "caffe", "--detector", "reinit", "--epochs", 1),
        *("--false-positive-rate", 0.2),
    )
    assert status == 0
    assert "(8 grey levels" in text
    assert keras.saving.load_model(out).min_margin != 0
    result = audit(out, "--images", 1000)[1]
    assert (result["images"], result["reading"]["origin"]) == (30, "held out")
    assert result["accuracy"] > 0.9
    assert "leave out --preprocess" in audit(out, "--preprocess", "caffe")[2]


def test_a_plain_model_is_audited_on_every_image(audit):
    result = audit("plain.keras", "--images", 1000)[1]
    assert result["images"] == 150
    assert "cannot know" in result["reading"]["notes"][0]


def test_folders_in_another_order_are_named_or_matched(audit, tmp_path):
    names = [*COLOUR_NAMES]
    names[2], names[5] = names[5], names[2]
    x, y = swatches(150)
    data = write_folder(tmp_path / "photos", as_bytes(x), y, names)
    status, _, error = audit("plain.keras", data=data)
    assert (status, re.findall("colour .", error)) == (1, ["colour c", "colour f"])
    assert "--classes" in error
    (tmp_path / "names.txt").write_text("\n".join(names))
    assert audit("plain.keras", "--classes", tmp_path / "names.txt", data=data)[1]["accuracy"] == 1


@pytest.mark.parametrize("options, eps", [((), "4/255"), (("--bounds", 0, 255), 4)])
def test_a_pipeline_on_a_few_photos_gives_predicts_labels(audit, colours, tmp_path, options, eps):
    model = pipeline()
    model.save(tmp_path / "model.keras")
    # Wide photos of several sizes, whose sides show another colour than the centre does.
    photos = [as_bytes(swatches(10, shape=(10 + i, 60, 3))[0][i]) for i in range(4)]
    for photo in photos:
        photo[:, :20] = photo[:, -20:] = 255
    expected = [model.predict(photo[None].astype("f4")).argmax() for photo in photos]
    assert expected == [0, 1, 2, 3]
    write_folder(tmp_path, photos, [0] * 4, ["flat"])
    write_folder(tmp_path / "named", photos, expected, COLOUR_NAMES)
    common = tmp_path / "model.keras", *options, "--classes", colours / "classes.txt"

    saved = tmp_path / "images.npz"
    status, result, _ = audit(*common, "--save-images", saved, data=tmp_path / "flat", eps=eps)
    assert (status, result["accuracy"], result["eps_grey_levels"]) == (0, None, 4)
    assert sorted(np.load(saved)["label"]) == expected
    status, result, _ = audit(*common, data=tmp_path / "named", eps=eps)
    assert (status, result["images"], result["accuracy"]) == (0, 4, 1)


def test_a_model_of_any_size_takes_shape_and_grey_files(audit, tmp_path):
    model = tmp_path / "model.keras"
    colour_model(shape=(None, None, 3)).save(model)
    write_folder(tmp_path, [np.full((6, 6), level, "u1") for level in (50, 90)], [0, 0], ["flat"])
    assert audit(model, data=tmp_path / "flat")[1]["images"] == 2
    Image.new("RGB", (9, 7), "red").save(tmp_path / "flat" / "other.png")
    assert "--shape" in audit(model, data=tmp_path / "flat")[2]
    assert audit(model, "--shape", 8, 8, 3, data=tmp_path / "flat")[1]["images"] == 3
    assert "the model takes" in audit(model, "--shape", 8, 8, 1, data=tmp_path / "flat")[2]


def test_budgets_are_parsed_and_checked(cli, audit, work):
    assert audit("plain.keras", eps="0.2/255")[1]["eps_grey_levels"] == 0.2
    for eps, expected, words in [
        ("1e400", 2, "not a finite number"),
        ("1/0", 2, "not a finite number"),
        ("nan", 2, "not a finite number"),
        (8, 1, "use 8/255"),
    ]:
        status, _, error = audit("plain.keras", eps=eps)
        assert (status, error.count("\n"), words in error) == (expected, 1, True)
    assert audit("plain.keras", "--max-error", "nan")[0] == 2
    bytes_model = work / "model.keras", "--bounds", 0, 255
    status, _, error = audit(*bytes_model, "--max-error", 0.3, data=work / "photos", eps="8/255")
    assert (status, error.endswith("for 8 grey levels, use 8\n")) == (1, True)


def test_hardens_default_budget_scales(cli, work, tmp_path):
    status, text, _ = cli(
        *("harden", "--data", work / "photos", "--out", tmp_path / "hard.keras"),
        *("--bounds", 0, 255, "--epochs", 1, "--false-positive-rate", 0.2),
    )
    assert (status, "eps = 76.5 (76.5 grey levels" in text) == (0, True)


@keras.saving.register_keras_serializable(package="test_cli")
class SealedPooling(layers.GlobalAveragePooling2D):
    """No surrogate passes this: it is neither a copy of the image nor a head on class scores."""

    def call(self, inputs):
        return keras.ops.stop_gradient(super().call(inputs))


def test_the_gate_passes_only_on_a_measurement(audit, tmp_path):
    assert audit("plain.keras", "--max-error", 0.9)[0] == 0
    assert audit("plain.keras", "--max-error", 0.9, eps=0)[0] == 4
    body = SealedPooling(), layers.Dense(len(COLOUR_NAMES))
    sealed = keras.Sequential([keras.Input((8, 8, 3)), *body])
    sealed.set_weights(colour_model().get_weights())
    sealed.save(blind := tmp_path / "blind.keras")
    short = "--effort", 0.01
    assert audit(blind, *short)[0] == 0
    status, result, error = audit(blind, *short, "--max-error", 0.9)
    assert (status, result["measured"], "failed to measure" in error) == (4, False, True)


def test_the_gate_fails_a_guard_that_flags_most_images(audit, tmp_path):
    guard = tmp_path / "guard.keras"
    ssc.Ensemble(colour_model(), [], class_names=COLOUR_NAMES, min_margin=70).save(guard)
    status, result, error = audit(guard, "--max-error", 0.01)
    assert (status, result["undetected_error"], "--max-flagged" in error) == (3, 0, True)
    assert audit(guard, "--max-error", 0.01, "--max-flagged", 1)[0] == 0
    assert audit(guard, "--max-flagged", 0.9)[0] == 3


def test_other_model_formats_load_or_say_how_to_convert(audit, work, tmp_path):
    (tmp_path / "served").mkdir()
    (tmp_path / "served" / "saved_model.pb").touch()
    with zipfile.ZipFile(tmp_path / "old.keras", "w") as archive:
        archive.writestr("metadata.json", '{"keras_version": "2.15.0"}')
        old = {"module": "keras.src.engine.functional", "class_name": "Functional", "config": {}}
        archive.writestr("config.json", json.dumps(old))
    with h5py.File(tmp_path / "ops.h5", "w") as file:
        layer = {"class_name": "TFOpLambda", "config": {}}
        config = {"class_name": "Sequential", "config": {"name": "net", "layers": [layer]}}
        file.attrs.update(keras_version="2.15.0", model_config=json.dumps(config))
    colour_model().save_weights(tmp_path / "only.weights.h5")
    (tmp_path / "net.onnx").write_text("junk")
    for name, words in [
        ("served", "SavedModel.*model.save"),
        ("old.keras", "Keras 2.15.0.*tf_keras.models.load_model"),
        ("ops.h5", "Keras 2.15.0.*TFOpLambda.*load_weights"),
        ("only.weights.h5", "only weights"),
        ("net.onnx", "not a .keras or .h5 file"),
    ]:
        status, _, error = audit(tmp_path / name)
        assert (status, error.count("\n")) == (1, 1)
        assert re.search(f"{name}: .*{words}", error)

    (tmp_path / "hdf5.keras").write_bytes((work / "model.h5").read_bytes())
    options = {"data": work / "photos", "eps": 4}
    assert audit(tmp_path / "hdf5.keras", "--bounds", 0, 255, **options)[1]["accuracy"] == 1
    images = keras.Input((8, 8, 3))
    keras.Model(images, {"scores": colour_model()(images)}).save(tmp_path / "dict.keras")
    assert audit(tmp_path / "dict.keras")[1]["accuracy"] == 1


def test_no_output_replaces_an_input(cli, colours, tmp_path, monkeypatch):
    monkeypatch.setenv("SSC_ENSEMBLE_DATA", str(tmp_path))
    x, y = swatches(20)
    np.savez(mine := tmp_path / "mine.npz", x=x, y=y)
    before = mine.read_bytes()
    command = "audit", colours / "plain.keras", "--data", "mine", "--eps", 0.1, "--force"
    status, _, error = cli(*command, "--save-images", mine)
    assert (status, "also an input" in error, mine.read_bytes()) == (1, True, before)


def test_files_are_written_even_if_nobody_reads_the_output(audit, tmp_path, monkeypatch):
    def closed(*_, **__):
        raise BrokenPipeError

    monkeypatch.setattr("ssc_cli.auditing.print", closed, raising=False)
    audit("plain.keras", "--html", tmp_path / "page.html", "--save-images", tmp_path / "x.npz")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["page.html", "x.npz"]


def test_a_full_disk_names_the_users_file(audit, tmp_path, monkeypatch):
    def full(path, **_):
        raise OSError(errno.ENOSPC, "full", str(path))

    out = tmp_path / "x.npz"
    monkeypatch.setattr(np, "savez_compressed", full)
    status, result, error = audit("plain.keras", "--save-images", out)
    assert (status, result["images"]) == (1, 20)
    assert error.endswith(f"{os.strerror(errno.ENOSPC)}: '{out}'\n")

    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    status, result, error = audit("plain.keras", "--save-images", out)
    assert (status, result, str(out) in error) == (1, "", True)


def test_mistakes_are_noticed_before_training(cli, colours, tmp_path, monkeypatch):
    monkeypatch.setattr(ssc, "protect", lambda *_, **__: pytest.fail("training began"))
    (tmp_path / "file").touch()
    (tmp_path / "five.txt").write_text("\n".join(COLOUR_NAMES[:5]))
    command = "protect", colours / "plain.keras", "--data", colours / "photos", "--out"
    for options, words in [
        ((tmp_path / "file" / "guard.keras",), "guard.keras"),
        ((tmp_path / "guard.keras", "--eps", 8), "8/255"),
        ((tmp_path / "guard.keras", "--classes", tmp_path / "five.txt"), "five.txt"),
    ]:
        status, _, error = cli(*command, *options)
        assert (status, words in error) == (1, True)
