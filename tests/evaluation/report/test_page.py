import base64
import io
import re
from html.parser import HTMLParser

import nibabel
import numpy as np
import pytest
from label_maps import AFFINE, folder_of, liver, save
from PIL import Image

from nnunet_ext.evaluation.report.charts import Axis
from nnunet_ext.workflows.compare import compare, evaluate


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def pictures(self):
        sources = [attributes["src"] for tag, attributes in self.tags if tag == "img"]
        files = [base64.b64decode(source.removeprefix("data:image/png;base64,")) for source in sources]
        return [np.asarray(Image.open(io.BytesIO(file)).convert("RGB")).astype(int) for file in files]


def test_the_page_is_self_contained_starts_with_the_verdict_and_keeps_names_as_text(tmp_path):
    name, cases = '<em class="x">R&D {{ 1 }}', ["a&amp;b", "c", "d"]
    reference = folder_of(tmp_path / "reference", dict.fromkeys(cases, liver()))
    methods = {
        name: folder_of(tmp_path / "one", {case: liver(shift) for shift, case in enumerate(cases)}),
        f"{name} 2": reference,
    }
    images = folder_of(tmp_path / "images", {f"{case}_0000": liver() * 50 for case in cases})
    compare(reference, methods, tmp_path / "out", images, title=f"{name} title", notice=f"{name} notice")

    page = Page(tmp_path / "out" / "report.html")
    assert not {"em", "script", "link", "a"} & {tag for tag, _ in page.tags}
    order = [f"{name} notice", f"{name} 2 is not distinguishable from {name}", "Tables", "Case by case", "Worst liver"]
    places = [page.text.index(part) for part in order]
    assert places == sorted(places)
    assert re.findall(r"(\w+) liver case: (\S+)", page.text) == [("Worst", "d"), ("Median", "c"), ("Best", "a&amp;b")]
    assert len(page.pictures()) == 2 * 3 * 3
    assert sum(tag == "circle" for tag, _ in page.tags) == 2 * 2 * 3


@pytest.mark.parametrize("axes", ["LAS", "RAS", "LPI", "SAR"])
def test_overlays_are_radiological_however_the_files_are_stored(tmp_path, axes):
    scan = np.zeros(liver().shape, np.int16)
    scan[:3, -3:] = 500  # In LAS, on the patient's right and at the front.
    for folder, array in {"reference": liver(), "prediction": liver(3), "images": scan}.items():
        turn = nibabel.orientations.ornt_transform(*map(nibabel.orientations.axcodes2ornt, ("LAS", axes)))
        image = nibabel.Nifti1Image(array, AFFINE).as_reoriented(turn)
        save(tmp_path / folder / "a.nii", np.asanyarray(image.dataobj), image.affine)
    evaluate(tmp_path / "reference", tmp_path / "prediction", tmp_path / "out", tmp_path / "images")

    bare, painted = Page(tmp_path / "out" / "report.html").pictures()[:2]
    assert np.argwhere(bare[..., 0] == 255).max() < len(bare) / 4
    red, green, blue = painted.transpose(2, 0, 1)
    miss, overlap, excess = (np.nonzero(one)[1] for one in (blue > green, green > red, (red > blue) & (green > blue)))
    assert miss.max() < overlap.min()
    assert overlap.max() < excess.min()
    assert len(overlap) / len(miss) == pytest.approx(3, rel=0.1)


def test_a_scan_on_another_grid_costs_only_its_overlay(tmp_path):
    reference = folder_of(tmp_path / "reference", {"a": liver()})
    result = evaluate(reference, reference, tmp_path / "out", folder_of(tmp_path / "images", {"a": liver()[1:]}))
    assert [warning[:15] for warning in result.warnings] == ["No overlay of a"]
    assert "Mean liver Dice is 100.0% on 1 case." in Page(tmp_path / "out" / "report.html").text


@pytest.mark.parametrize(
    ("values", "labels"),
    [([0, 100], "0 20 40 60 80 100"), ([-0.71, 0.1], "-0.8 -0.6 -0.4 -0.2 0 0.2"), ([100], "99.8 100"), ([0], "0 0.2")],
)
def test_axes_have_round_ticks(values, labels):
    assert [label for _, label in Axis.around("", values).ticks] == labels.split()
