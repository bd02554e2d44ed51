"""Work and memory grow no faster than the input, and what cannot fit is refused early."""

import io
import pickle
import zipfile

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from tables import read

import farflung
from farflung._util import arrays
from farflung.io import files, lines, source, text
from farflung.io.batch import Reading
from farflung.io.places import parts_at


def test_an_archive_is_opened_once_for_all_of_its_members(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        for number in range(30):
            archive.writestr(f"{number:02}.csv", f"x,y\n{number},1\n")
    monkeypatch.chdir(tmp_path)
    parts, opened, usual = parts_at("t.zip", Reading()), [], zipfile.ZipFile
    monkeypatch.setattr(files.zipfile, "ZipFile", lambda stream: opened.append(stream) or usual(stream))
    assert source.Source(parts).sample().cells["x"].to_list() == list(map(str, range(30)))
    assert len(opened) == 1
    sent = pickle.dumps(parts[7])
    monkeypatch.chdir(tmp_path.parent)
    assert next(pickle.loads(sent).batches()).cells.rows() == [("7", "1")]


def test_sparse_lines_come_in_batches_of_bounded_size(monkeypatch):
    head = "@relation r\n" + "".join(f"@attribute a{place} real\n" for place in range(50)) + "@data\n"
    content = head + "".join(f"{{{row % 50} {row}}}\n" for row in range(200))
    whole = read(content)[0]
    monkeypatch.setattr(lines, "_MOST_CELLS", 1000)
    assert max(len(batch.cells) for batch in parts_at(content.encode(), Reading())[0].batches()) <= 21
    assert read(content)[0].equals(whole) and len(whole) == 200


@pytest.fixture
def crowded(monkeypatch):
    """A machine with room for 40,000 numbers."""
    monkeypatch.setattr(arrays, "_ALWAYS_FITS", 0)
    monkeypatch.setattr(arrays, "free_memory", lambda: 320_000)
    monkeypatch.setattr(source, "_SAMPLE_CELLS", 1000)
    monkeypatch.setattr(text, "_BLOCK", 10_000)
    return pl.DataFrame(np.random.default_rng(0).normal(size=(2000, 40)).round(2))


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.npz"])
def test_a_table_that_cannot_fit_is_refused_before_it_is_read(name, crowded, tmp_path, monkeypatch):
    if name == "t.npz":
        monkeypatch.setattr("farflung.io.numpy_files.CELLS_A_BATCH", 2000)
        sparse.save_npz(tmp_path / name, sparse.csr_array(crowded.to_numpy()))
    else:
        pl.concat([crowded] * 4).write_csv(
            stream := io.BytesIO(), compression="gzip" if "gz" in name else "uncompressed"
        )
        (tmp_path / name).write_bytes(stream.getvalue())
    seen, usual = [], source.Source.batches
    monkeypatch.setattr(source.Source, "batches", lambda *given: (seen.append(b) or b for b in usual(*given)))
    with pytest.raises(farflung.TooLargeError, match="This table would need"):
        farflung.detect(tmp_path / name)
    assert 0 < sum(len(batch.cells) for batch in seen) < 800


def test_learning_asks_for_its_memory_first(crowded):
    with pytest.raises(farflung.TooLargeError, match=r'Learning 40 columns would need .* `scale="robust"`'):
        farflung.TableEncoder().fit(crowded[:100])
