import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prodisc.datasets.labels import Video, write_table
from prodisc.datasets.loading import read_data
from prodisc.errors import InputError

CLEAN = "path,label,events,group\nin/Café 2.mp4,abnormal,8.0-10.5;61-66,01\nb.mp4,normal,,no\n"


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def read(root, text):
    touch(root, "in/Café 2.mp4", "b.mp4")
    (root / "labels.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_data(root)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("8.0-10.5;61-66,01", ' "8.0-10.5;61-66" , "01" '),
        CLEAN.replace("in/", "in\\"),
        CLEAN.replace("61-66", "1:01 \N{EN DASH} 1:06;"),
        CLEAN.replace("path,label", "Path,LABEL").replace("abnormal", "Abnormal"),
        unicodedata.normalize("NFD", CLEAN),
        "Lobby clips,,,\n\n" + CLEAN + ",,,\n\n",
        'group;path;events;label;note\n01;in/Café 2.mp4;"61-66;8,0-10,5";1;x\nno;b.mp4;;0\n',
    ],
)
def test_a_labels_file_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read(tmp_path, text) == [
        Video(tmp_path / "in/Café 2.mp4", True, ((8.0, 10.5), (61.0, 66.0)), "01"),
        Video(tmp_path / "b.mp4", False, (), "no"),
    ]


@pytest.mark.parametrize("length", ["1247.5", '"1,247.5"', '"1.247,5"', "1.2475E+03", "20:47.5"])
def test_a_length_reads_in_any_spelling_that_has_one_meaning(tmp_path, length):
    [video] = read(tmp_path, f"path,label,seconds\nb.mp4,abnormal,{length}")
    assert (video.seconds, video.events, video.group) == (1247.5, None, "b.mp4")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("b.mp4,nromal", "'nromal'"),
        ("gone.mp4,normal", "no such file"),
        ("x" * 5000 + ",normal", "no such file"),
        (",normal", "path is empty"),
        ("b.mp4,normal,1-2", "normal video cannot have events"),
        ("b.mp4,abnormal,5-2", "must end after"),
        ("b.mp4,abnormal,08-Oct", "made it a date"),
        ("b.mp4,abnormal,,nan", "not a number"),
        ("b.mp4,abnormal,,0", "more than 0"),
        ('b.mp4,abnormal,,"1,250"', "decimals or thousands"),
        ("b.mp4,abnormal,1,5-2,5", "more cells"),
        ("./in/Café 2.mp4,abnormal", "line 2 already"),
    ],
    ids=lambda value: value[:24],
)
def test_a_mistake_names_its_line_and_cause(tmp_path, row, cause):
    with pytest.raises(InputError, match=rf"labels\.csv, line 3: .*{cause}"):
        read(tmp_path, f"path,label,events,seconds\nin/Café 2.mp4,normal\n{row}\n")


@pytest.mark.parametrize("group", ["yard", '"yard"'])
def test_a_quote_that_is_never_closed_swallows_no_video(tmp_path, group):
    with pytest.raises(InputError, match="line 2: check its quotes"):
        read(tmp_path, f'path,label,group\nb.mp4,normal,"hall\nin/Café 2.mp4,normal,{group}\n')


def test_a_point_that_may_mark_thousands_is_not_guessed(tmp_path):
    with pytest.raises(InputError, match=r"line 2: .*decimals or thousands"):
        read(tmp_path, "path;label;seconds\nb.mp4;normal;1.200\n")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "header"), ("path,label\n", "no videos"), (CLEAN.encode("cp1252"), "UTF-8")],
)
def test_a_file_that_is_no_labels_file_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


@given(st.lists(st.integers(0, 10**8), min_size=2, max_size=12, unique=True).map(sorted))
def test_events_survive_writing_and_reading(tmp_path_factory, milliseconds):
    root = tmp_path_factory.mktemp("spans")
    touch(root, "=a.npy")
    times = [value / 1000 for value in milliseconds]
    video = Video(root / "=a.npy", True, tuple(zip(times[::2], times[1::2], strict=False)), "g")
    write_table(root / "labels.csv", [video])
    assert read_data(root) == [video]
    assert "\n=" not in (root / "labels.csv").read_text()


def test_a_sorted_folder_is_labelled_by_its_subfolders(tmp_path):
    touch(tmp_path, "Normal/day 1/a.MOV", "Normal/._a.MOV", "Normal/Thumbs.db", "notes.txt")
    touch(tmp_path, "falls/b.dav", "falls/c/1.jpg", "falls/c/2.jpg")
    (tmp_path / "falls/loop").symlink_to(tmp_path)
    found = {video.group: video.abnormal for video in read_data(tmp_path)}
    assert found == {"Normal/day 1/a.MOV": False, "falls/b.dav": True, "falls/c": True}


@pytest.mark.parametrize(
    ("name", "cause"), [("loose.mp4", "has no label"), ("normal_night/b.mp4", "count as abnormal")]
)
def test_a_sorted_folder_never_guesses_a_label(tmp_path, name, cause):
    touch(tmp_path, "normal/a.mp4", name)
    with pytest.raises(InputError, match=cause):
        read_data(tmp_path)


def test_a_folder_with_two_tables_gives_the_split_asked_for(tmp_path):
    for split in ("train", "test"):
        touch(tmp_path, f"{split}.mp4")
        (tmp_path / f"{split}.csv").write_text(f"path,label\n{split}.mp4,normal")
    assert [read_data(tmp_path, s)[0].path.stem for s in ("train", "test")] == ["train", "test"]
