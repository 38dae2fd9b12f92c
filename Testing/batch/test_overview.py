import csv
from html.parser import HTMLParser

from batch.generated import table

from deepaction.batch.overview import write_page, write_table
from deepaction.batch.record import OrganMeasurement, ScanRecord


def done(path, error_mm=1.0, flags=()):
    organs = {"liver": OrganMeasurement(1234.56, (), 0.1), "spleen": OrganMeasurement(200.0, flags, error_mm)}
    return ScanRecord(path, None, "name", "stamp", "done", organs=organs, not_found=("left_kidney",))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_flags_stand_beside_each_volume(tmp_path):
    rows = [done("a.nii", 2.345, ("partial", "check this"))]
    write_table(tmp_path / "volumes.csv", rows, ["liver", "spleen", "left_kidney"])
    assert [*table(tmp_path)[0].values()][5:14] == [
        "1234.6", "", "0.1", "200.0", "partial, check this", "2.35", "", "not found", ""
    ]  # fmt: skip
    write_page(tmp_path / "index.html", rows, lambda row: b"")
    assert {"spleen: 200 ml (partial, check this)", "left kidney: not found"} < set(Page(tmp_path / "index.html").texts)


def test_file_names_stay_text_in_a_spreadsheet(tmp_path):
    risky, plain = ["=1+1.nii", "-2.nii", "@a.nii", "007/", "1-2/"], ['größe, "a"\n.nii', "a;=1+1.nii"]
    write_table(tmp_path / "volumes.csv", [done(name) for name in [*risky, *plain, "bad\udcff.nii"]], ["liver"])
    assert [row["path"] for row in table(tmp_path)] == [*("'" + name for name in risky), *plain, r"bad\udcff.nii"]
    with (tmp_path / "volumes.csv").open(encoding="utf-8-sig", newline="") as file:  # as a German Excel opens it
        assert not any(cell.startswith("=") for line in csv.reader(file, delimiter=";") for cell in line)


def test_the_page_puts_the_least_certain_first_and_needs_no_other_file(tmp_path):
    rows = [done("sure", 0.5), done("flagged", 1.5, ("check this",)), done("unsure", 2.0)]
    write_page(tmp_path / "index.html", rows, lambda row: row.path.encode())
    page = Page(tmp_path / "index.html")
    assert [text for text in page.texts if text in ("sure", "flagged", "unsure")] == ["flagged", "unsure", "sure"]
    assert page.links == [f"data:image/jpeg;base64,{text}" for text in ("ZmxhZ2dlZA==", "dW5zdXJl", "c3VyZQ==")]


def test_the_page_shows_markup_in_names_as_text(tmp_path):
    name = '<script>"a" &amp; b</script>'
    rows = [
        ScanRecord(name, None, "", "", status, message=name, segmentations=(name,)) for status in ("done", "failed")
    ]
    write_page(tmp_path / "index.html", rows, lambda row: b"")
    page = Page(tmp_path / "index.html")
    assert "script" not in page.tags and page.texts.count(name) == 5
