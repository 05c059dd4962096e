"""`audit` with several budgets, two models or a target, and its record of what was tested."""

import hashlib
import html
import json
import re
from dataclasses import replace
from importlib.metadata import version

import numpy as np
import pytest
from helpers import linear_model, write_folder
from stand_ins import COLOUR_NAMES, SHAPE, as_bytes, colour_model, keras_mode, swatches

import ssc_ensemble as ssc
from ssc_cli.gate import judge
from ssc_ensemble.data.identity import pack_digests
from ssc_ensemble.report.audit_report import Comparison, ModelAudit, ModelFile
from ssc_ensemble.report.audit_words import comparison_in_words

NAMES = ["<b>$\\a$", *COLOUR_NAMES[1:]]
X, Y = swatches(60)
X = as_bytes(X) / np.float32(255)


def guard(**options):
    return ssc.Ensemble(colour_model(), [], **{"class_names": NAMES, "min_margin": 1} | options)


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("review")
    np.savez(folder / "swatches.npz", x=as_bytes(X), y=Y, class_names=NAMES)
    colour_model().save(folder / "plain.keras")
    guard().save(folder / "guard.keras")
    return folder


@pytest.fixture
def audit(cli, work, monkeypatch):
    """Runs a short audit among the files of `work`."""
    monkeypatch.chdir(work)

    def run(*arguments, data="swatches.npz"):
        status, text, error = cli("audit", *arguments, "--data", data, "--effort", 0.1)
        return status, json.loads(text) if text and "--json" in arguments else text, error

    return run


@pytest.fixture(scope="module")
def results():
    """Real audits of the plain model: at zero, at a small budget and at a large one."""
    return ssc.audit_curve(colour_model(), X, Y, eps=[0, 0.01, 0.3], effort=0.1)


def test_one_audit_keeps_its_keys_and_arrays_and_says_what_was_tested(audit, work, tmp_path):
    page, saved = tmp_path / "page.html", tmp_path / "images.npz"
    outputs = "--json", "--html", page, "--save-images", saved
    status, found, _ = audit("guard.keras", "--eps", 0.05, "--seed", 7, *outputs)
    assert status == 0
    assert set(found) >= {
        *("model", "data", "eps", "eps_grey_levels", "bounds", "norm", "images", "own_labels"),
        *("accuracy", "false_positive_rate", "success_rate", "undetected_error", "intervals"),
        *("broken_by", "warnings", "measured", "reading", "per_class", "forced_flag_rate"),
    }
    with np.load(saved) as arrays:
        assert {name: array.shape for name, array in arrays.items()} == {
            **dict.fromkeys(["x", "x_adv"], X.shape),
            **dict.fromkeys(["y", "label", "success", "stage"], Y.shape),
            **dict.fromkeys(["eps", "eps_grey_levels"], ()),
        }
        attacked = arrays["x"].tobytes() + arrays["y"].tobytes()
    assert found["data_sha256"] == hashlib.sha256(attacked).hexdigest()
    assert found["model_sha256"] == hashlib.sha256((work / "guard.keras").read_bytes()).hexdigest()
    assert (found["seed"], found["effort"]) == (7, 0.1)
    assert found["versions"]["keras"] == version("keras")
    assert "12.75 grey levels" in found["threat_model"] and "joint" in found["attacks"]
    text = page.read_text("utf-8")
    stated = [found[key] for key in ("data_sha256", "model_sha256", "threat_model")]
    stated += [*found["attacks"].values(), f"keras {version('keras')}", NAMES[0], "forced flag"]
    assert [each for each in stated if each not in html.unescape(text)] == []
    assert "<td>Seed</td><td>7</td>" in text and "<b>" not in text


def test_two_models_at_several_budgets(audit, work, tmp_path):
    page, saved = tmp_path / "page.html", tmp_path / "images.npz"
    second = tmp_path / r"_<i>$\x$.keras"
    second.write_bytes((work / "guard.keras").read_bytes())
    command = "plain.keras", second, "--eps", 0.06, "--eps", "1/255", "--eps", 0.06
    status, found, _ = audit(*command, "--json", "--html", page, "--save-images", saved)
    assert (status, "undetected_error" in found) == (0, False)
    assert [(each["model"], each["eps"]) for each in found["audits"]] == [
        (name, eps) for name in ("plain.keras", second.name) for eps in (0.06, 1 / 255)
    ]
    arrays = np.load(saved)
    success = arrays["success"]
    assert arrays["x_adv"].shape == (2, 2, *X.shape) and arrays["y"].shape == Y.shape
    assert list(success.mean(axis=2).flat) == [a["undetected_error"] for a in found["audits"]]
    assert (success[:, 0] >= success[:, 1]).all()
    wide, narrow = found["comparisons"]
    assert wide["difference"] == vars(ssc.metrics.paired_difference(*success[:, 0]))
    assert (wide["lower_error"], narrow["lower_error"]) == (second.name, None)
    assert f"{second.name} is better than plain.keras" in wide["conclusion"]
    assert "cannot tell" in narrow["conclusion"]
    text = page.read_text("utf-8")
    assert wide["conclusion"] in html.unescape(text) and "<i>" not in text
    assert 'alt="Error against ε' in text and "<td>nan" not in text

    text = audit(*command)[1]
    assert wide["conclusion"] in text and "Forced flag rate" in text
    assert text.count(NAMES[0]) == 2


def test_a_lead_is_qualified_by_doubts_and_by_flags(results):
    _, strong, weak = results

    def words(better):
        return comparison_in_words(Comparison(("a", "b"), (weak, better)))

    assert "b is better than a" in words(strong) and "flags" not in words(strong)
    assert "b only looks better" in words(replace(strong, doubts=("masked",)))
    shy = replace(strong, clean=strong.clean._replace(flagged=np.arange(60) < 30))
    assert "flags more clean images: 50.0% against 0.0%" in words(shy)


def test_neither_guard_is_tested_on_its_training_images(audit, tmp_path):
    files = [tmp_path / name / "guard.keras" for name in "abc"]
    records = pack_digests(X[:20]), pack_digests(X[10:40]), None
    for file, record in zip(files, records, strict=True):
        guard(trained_on=record).save(file)
    saved = tmp_path / "images.npz"
    options = "--eps", 0, "--json", "--save-images", saved, "--force"
    found = audit(*files[:2], *options)[1]
    assert pack_digests(np.load(saved)["x"]) == pack_digests(X[40:])
    assert found["comparisons"][0]["models"] == list(map(str, files[:2]))

    audit(files[2], *options)
    held_out = np.load(saved)["x"]  # for a guard from before the record
    audit(files[2], files[1], *options)
    fair = [image for image in held_out if not (X[10:40] == image).all(axis=(1, 2, 3)).any()]
    assert 0 < len(fair) < len(held_out)
    np.testing.assert_array_equal(np.load(saved)["x"], fair)


def test_preprocessing_is_the_plain_models_and_is_recorded(audit, tmp_path):
    colour_model(keras_mode("caffe")).save(caffe := tmp_path / "caffe.keras")
    found = audit(caffe, "guard.keras", "--preprocess", "caffe", "--eps", 0, "--json")[1]
    assert [(each["accuracy"], each["preprocessing"]) for each in found["audits"]] == [
        (pytest.approx(1, abs=0.1), "--preprocess caffe"),
        (pytest.approx(1, abs=0.1), None),
    ]


def test_models_that_cannot_be_compared_are_refused(audit, tmp_path):
    write_folder(tmp_path, as_bytes(X[:3]), [0] * 3, ["flat"])
    for other, data, words in [
        (guard(bounds=(0, 255)), "swatches.npz", "one --eps would not mean the same"),
        (colour_model(shape=(6, 6, 3)), "swatches.npz", "shape (8, 8, 3)"),
        (linear_model(np.ones((192, 3)), np.zeros(3), SHAPE), "swatches.npz", "10 classes"),
        (guard(class_names=NAMES[::-1]), "swatches.npz", "class 0 is"),
        (colour_model(), tmp_path / "flat", "no labels"),
    ]:
        other.save(file := tmp_path / "other.keras")
        status, text, error = audit("guard.keras", file, "--eps", 0.1, data=data)
        assert (status, text, error.count("\n"), words in error) == (1, "", 1, True), error


def test_a_target_by_name_or_index(audit, tmp_path):
    saved = tmp_path / "images.npz"
    command = "plain.keras", "--eps", 0.15, "--target"
    named = audit(*command, "Colour_D", "--json", "--save-images", saved)[1]
    assert named == audit(*command, 3, "--json")[1]
    assert "'colour d'" in named["threat_model"]
    arrays = np.load(saved)
    fooled = np.argmax(colour_model()(arrays["x_adv"][arrays["success"]]), axis=1)
    assert set(fooled) == {arrays["target"].item()} == {3}
    assert "Only errors into the class 'colour d'" in audit(*command, 3)[1]
    for options, words in [
        (["mauve"], "is no class"),
        ([10], "from 0 to 9"),
        ([3, "--max-error", 1], "pass too easily"),
    ]:
        status, _, error = audit(*command, *options)
        assert (status, error.count("\n"), words in error) == (1, 1, True)


def test_a_thousand_classes_take_a_few_lines(audit, tmp_path):
    random = np.random.default_rng(0)
    x, weights = random.integers(0, 256, (200, *SHAPE), "u1"), random.normal(size=(192, 1000))
    model = linear_model(weights, -weights.sum(axis=0) / 2, SHAPE)
    model.save(tmp_path / "wide.keras")
    y = np.argmax(model(x / 255), axis=1)
    np.savez(data := tmp_path / "noise.npz", x=x, y=y)
    text = audit(tmp_path / "wide.keras", "--eps", "1/255", data=data)[1]
    assert f"the 10 weakest of {len(set(y))} classes" in text and len(text.splitlines()) < 30
    assert len(re.findall(r"\d+% \d+/\d+", text.partition("weakest")[2])) == 10


def test_the_gate_needs_every_model_to_pass_at_every_budget(results, capsys):
    zero, strong, weak = results
    doubtful = replace(strong, doubts=("masked",))

    def status(*models):
        audits = [ModelAudit(ModelFile(f"m{i}", ""), each) for i, each in enumerate(models)]
        return judge(audits, max_error=0.5, max_flagged=None)

    assert [status([zero, strong]), status([strong], [strong]), status([zero])] == [0, 0, 4]
    assert [status([weak, strong]), status([strong, weak]), status([weak], [strong])] == [3] * 3
    assert [status([strong], [doubtful]), status([doubtful], [weak])] == [4, 3]
    assert capsys.readouterr().err.splitlines()[-1].startswith("error: m1 at eps 0.3: ")
