import csv
import io
import json
import sys

import keras
import numpy as np
import pytest
from helpers import behind, python, stripes, write_folder
from keras import layers
from PIL import Image

import ssc_ensemble as ssc
from ssc_cli import main

NAMES = ["<b>chat", "=chien é"]


@pytest.fixture
def cli(monkeypatch, capsys):
    monkeypatch.setattr(main, "load_library", lambda: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["ssc-ensemble", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main.run()
        return stop.value.code, *capsys.readouterr()

    return run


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
    with np.load(images) as saved:
        assert 1 < np.abs(saved["x_adv"] - saved["x"]).max() <= 120.001

    results = [
        cli(*command, "--data", work / data, "--eps", "8/255") for data in ("photos", "photos.npz")
    ]
    assert results[0][:2] == results[1][:2]
    assert (results[0][0], json.loads(results[0][1])["eps"]) == (0, 8 / 255)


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
