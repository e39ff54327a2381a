import pytest
from downloads import tarred, write, zipped

from dataset_conversion import sources
from dataset_conversion.problems import Problems, number_ranges
from dataset_conversion.sources import Opener, find_files


def search(*paths, **options):
    problems = Problems()
    with Opener() as opener:
        return [opener.read(file) for file in find_files(paths, problems, **options)], problems


@pytest.mark.parametrize("name", ["../x.nii", "a/../../x.nii", "/tmp/x.nii", "..\\x.nii", "C:\\x.nii"])
@pytest.mark.parametrize(("ending", "pack"), [("zip", zipped), ("tar", tarred)])
def test_a_member_outside_its_folder_is_refused(name, ending, pack, tmp_path):
    found, (problem,) = search(write(tmp_path, {f"a.{ending}": pack({name: b"bad", "fine": b"good"})}))
    assert found == [b"good"]
    assert f"a.{ending} has the member {name!r}, which points outside" in problem


def test_a_link_outside_a_tar_is_refused(tmp_path):
    found, (problem,) = search(write(tmp_path, {"a.tar": tarred({}, links=[("volume-1.nii", "../elsewhere")])}))
    assert not found
    assert "points outside" in problem


@pytest.mark.parametrize(("name", "pack"), [("a.zip", zipped), ("a.tar", tarred)])
def test_a_cut_archive_is_named(name, pack, tmp_path):
    content = pack({"one": bytes(range(256)) * 100})
    problems = Problems()
    find_files([write(tmp_path, {name: content[: len(content) // 2]})], problems)
    assert f"{name} is truncated or damaged" in problems[0]


def test_an_archive_of_another_kind_gets_a_remedy(tmp_path):
    assert "Unpack it" in search(write(tmp_path, {"a.7z": b""}) / "a.7z")[1][0]


def test_inner_archives_are_limited_in_depth_and_size(tmp_path, monkeypatch):
    content = zipped({"file": b"deep"})
    for _ in range(sources.MAX_ARCHIVE_DEPTH - 1):
        content = zipped({"inner.zip": content})
    assert search(write(tmp_path, {"a.zip": content})) == ([b"deep"], [])
    assert "Unpack a.zip" in search(write(tmp_path, {"a.zip": zipped({"inner.zip": content})}))[1][0]
    monkeypatch.setattr(sources, "MAX_INNER_ARCHIVE_BYTES", 10)
    assert "Unpack a.zip" in search(write(tmp_path, {"a.zip": content}))[1][0]


def test_linked_folders_are_followed_once(tmp_path):
    write(tmp_path, {"disk/file": b"data", "given/.hidden": b"no"})
    (tmp_path / "given/link").symlink_to(tmp_path / "disk")
    (tmp_path / "disk/back").symlink_to(tmp_path / "given")
    assert search(tmp_path / "given", tmp_path / "disk") == ([b"data"], [])


def test_number_ranges():
    assert number_ranges({9, 3, 7, 8, 130}) == "3, 7-9, 130"
