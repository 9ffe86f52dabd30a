import gzip

import pytest
import s3fs

from rulray.core.errors import RulrayError
from rulray.core.storage import Location
from rulray.readers.sources import find_files
from rulray.readers.streams import text_blocks

DATA = ["a.csv", "b[1].csv", "sub/c.csv", "sub/photo.png"]
OTHER = [
    "_SUCCESS",
    ".a.csv.crc",
    "~$a.xlsx",
    "README.txt",
    "notes.md",
    "_temporary/d.csv",
    "sub/e.json",
    "sub_$folder$",
]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("", DATA),
        ("*", DATA),
        ("*.csv", DATA[:2]),
        ("**/*.csv", DATA[:3]),
        ("s?b/*.csv", ["sub/c.csv"]),
        ("b[1].csv", ["b[1].csv"]),
        ("_temporary", ["_temporary/d.csv"]),
    ],
)
def test_a_source_names_its_data_files(saved, tmp_path, source, expected):
    for name in DATA + OTHER:
        saved("x", name)
    found = find_files(f"{tmp_path}/{source}")
    assert [file.location.below(Location(tmp_path)) for file in found] == expected


@pytest.mark.parametrize("source", ["", "absent", "*.csv", "absent/*.csv"])
def test_finding_nothing_is_an_error(tmp_path, source):
    with pytest.raises(RulrayError, match=tmp_path.name):
        find_files(f"{tmp_path}/{source}")


@pytest.mark.parametrize(
    ("log", "kind"), [("_delta_log/00000.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")]
)
@pytest.mark.parametrize("source", ["", "table", "table/data/site=N", "table/**/*.parquet"])
def test_a_table_that_keeps_removed_files_is_refused_by_name(saved, tmp_path, log, kind, source):
    saved("x", f"table/{log}")
    saved("x", "table/data/site=N/a.parquet")
    with pytest.raises(RulrayError, match=f"table is a table in the {kind} format"):
        find_files(f"{tmp_path}/{source}")


@pytest.mark.slow
def test_a_packed_file_on_s3_takes_a_few_requests(bucket, monkeypatch):
    text = "".join(f"{number},{number**0.5}\n" for number in range(200_000))
    (bucket / "log.csv.gz").write_bytes(gzip.compress(text.encode(), 1))
    fetch, ranges = s3fs.S3File._fetch_range, []
    monkeypatch.setattr(s3fs.S3File, "_fetch_range", lambda *given: ranges.append(given) or fetch(*given))
    assert "".join(text_blocks(bucket / "log.csv.gz", None)) == text and 1 <= len(ranges) <= 2
