import csv
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from prodisc.commands import extract, score
from prodisc.detector.hysteresis import logit
from prodisc.detector.model import Model
from tests.service import rig
from tests.training.making import WIDTH, call, features, make_model, make_video, save


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_model(Path("model"))
    features(Path("a.npy"), 0, 1, 1)


def attempt(*arguments):
    return call(score, "--model", "model", "--out", "scores.csv", *arguments)


def written(column):
    return [row[column] for row in csv.DictReader(Path("scores.csv").read_text().splitlines())]


def test_the_starter_model_scores_every_half_second_of_a_video():
    make_video(Path("my clips/é.mp4"), seconds=2)
    assert call(score, "./my clips//é.mp4", "--out", "scores.csv") == 0
    assert Path("scores.csv").read_text().startswith("video,start,end,score,alert,events\n")
    assert written("video") == ["./my clips//é.mp4"] * 4
    assert list(map(float, written("start"))) == [0, 0.5, 1, 1.5]
    assert list(map(float, written("end"))) == [0.5, 1, 1.5, 2]
    assert all(0 <= float(value) <= 1 for value in written("score"))


def test_a_recording_on_its_side_scores_as_an_upright_one_once_it_is_turned(data):
    exact = "-t 4 -an -c:v libx264rgb -qp 0 -preset ultrafast -vf scale=320:224,fps=10,format=rgb24"
    fall = data / "falls_lab/fall-07.mp4"
    upright = rig.make_video(Path("upright.mkv"), "-i", fall, exact)
    sideways = rig.make_video(Path("sideways.mkv"), "-i", fall, f"{exact},transpose=cclock")

    # Rounding can move a second look by a segment, so this compares the first scores.
    starter = Model.load()
    replace(starter, params=starter.params.model_copy(update={"second_look": None})).save(
        Path("model")
    )

    def scores(*arguments):
        assert attempt(*arguments) == 0
        return [logit(float(value)) for value in written("score")]

    expected = pytest.approx(scores(upright), abs=0.5)
    assert scores(sideways) != expected
    assert scores(sideways, "--rotate", "90") == expected


def test_an_extracted_fall_scores_as_its_video_does_and_a_missing_look_is_named(data, capsys):
    fall = data / "falls_lab/fall-07.mp4"
    Path("labels.csv").write_text(f"path,label\n{fall},abnormal")
    assert call(extract, "labels.csv", "--out", "features") == 0

    def scored(path):
        assert call(score, path, "--out", "scores.csv") == 0
        return list(map(float, written("score"))), written("events"), capsys.readouterr().out

    scores, events, said = scored(fall)
    assert events[-1] == "fall"
    assert " s (fall)" in said
    assert "missing" not in said
    assert scored("features/fall-07.mp4.npy")[:2] == (pytest.approx(scores, abs=0.01), events)

    looks = Path("features/fall-07.mp4.looks.safetensors")
    looks.write_bytes(looks.read_bytes()[:-1])
    assert f"{looks}: damaged" in call(score, "features/fall-07.mp4.npy", "--out", "scores.csv")
    looks.unlink()
    assert "A second look was missing" in scored("features/fall-07.mp4.npy")[2]


def test_each_input_starts_afresh():
    assert attempt("a.npy", "a.npy") == 0
    assert written("alert") == list("011011")
    assert written("events") == ["", "anomaly", "anomaly"] * 2


def test_the_threshold_flag_replaces_the_models_threshold():
    assert attempt("a.npy", "--threshold", "0.01") == 0
    assert written("alert") == list("111")


def test_the_scores_of_ten_crops_are_averaged():
    attempt("a.npy")
    low, high, _ = map(float, written("score"))
    crops = np.zeros((2, 10, WIDTH))
    crops[0, :3] = crops[1, :8] = 1
    assert attempt(save(Path("crops.npy"), crops)) == 0
    expected = [0.7 * low + 0.3 * high, 0.2 * low + 0.8 * high]
    assert list(map(float, written("score"))) == pytest.approx(expected, abs=1e-5)
    assert written("alert") == list("01")


@pytest.mark.parametrize("name", ["=1+1.npy", "+a.npy", "-a.npy", "@a.npy", "\t=a.npy"])
def test_a_name_never_becomes_a_formula_and_still_names_the_file(name):
    assert attempt("--", features(Path(name), 0)) == 0
    assert written("video") == [f"./{name}"]


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.full((2, WIDTH), np.nan), "row 1: holds NaN"),
        (np.full((2, WIDTH), 1e300), "row 1: holds NaN, infinity"),
        (np.outer([1, -1e22], np.ones(WIDTH)), "row 2: holds NaN, infinity or a value over"),
        (np.ones((2, 5)), f"5 wide (foreign), and the model's are {WIDTH} wide"),
        (np.ones((0, WIDTH)), "no rows"),
        (np.ones(WIDTH), "has shape"),
        (np.array([["a"]]), "not numbers"),
        (np.array([{}]), "not a .npy file of numbers"),
    ],
)
def test_bad_features_are_named_and_earlier_scores_kept(array, cause):
    Path("scores.csv").write_text("earlier")
    message = attempt("a.npy", save(Path("bad.npy"), array))
    assert "bad.npy" in message
    assert cause in message
    assert Path("scores.csv").read_text() == "earlier"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["gone.npy"], "gone.npy: cannot be read"),
        (["a.mp4"], "cannot be made from video"),
        (["--threshold", "70"], "--threshold: "),
        (["--threshold", "nan"], "--threshold: "),
        (["--rotate", "45"], "--rotate: must be 0, 90, 180 or 270"),
        (["--rotate", "90"], "cannot apply to features"),
        (["--ignore", "top left"], "not a polygon"),
        (["--ignore", "[" * 100_000], "not a polygon"),
        (["--ignore", "[[0,0],[640,0],[0,1]]"], "--ignore: "),
        (["--ignore", "[[0,0],[1,0],[1,1],[0,1]]"], "--ignore: covers the whole picture"),
        (["--model", "."], "cannot be read: Is a directory"),
        (["--ignore", "[[[0,0],[1,0],[0,1]]]"], "cannot apply to features"),
        (["--watch", "a fire"], "no prompts"),
        (["--out", "./a.npy"], "also an input"),
        (["--out", "model"], "also an input"),
    ],
)
def test_a_wrong_call_ends_with_its_cause(arguments, cause):
    assert cause in attempt("a.npy", *arguments)
    assert not Path("scores.csv").exists()


def test_a_forgotten_output_name_does_not_cost_a_recording():
    before = make_video(Path("first.mp4")).read_bytes()
    assert "does not hold scores" in attempt("--out", "first.mp4", "a.npy")
    assert Path("first.mp4").read_bytes() == before


def test_a_pipe_or_device_is_never_replaced_by_a_file():
    os.mkfifo("pipe")
    assert "pipe: is a pipe or a device" in attempt("--out", "pipe", "a.npy")
    assert Path("pipe").is_fifo()


def test_scores_are_written_through_a_link():
    Path("link").symlink_to("scores.csv")
    assert attempt("--out", "link", "a.npy") == 0
    assert Path("link").is_symlink()
    assert written("alert") == list("011")


@pytest.mark.parametrize("command", ["score", "evaluate", "extract", "level", "train"])
def test_help_needs_no_torch(command):
    program = f"import sys; sys.modules['torch'] = None; import prodisc.commands.{command} as c"
    ran = subprocess.run(
        [sys.executable, "-c", f"{program}; c.main()", "--help"], capture_output=True, check=True
    )
    assert b"--clip-weights" in ran.stdout
    assert b"--second-look-weights" in ran.stdout
