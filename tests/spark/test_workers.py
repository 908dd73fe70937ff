import importlib
import sys
import zipfile
import zipimport

from personas.spark.workers import keep_zip_listings


def test_a_known_zip_file_is_not_read_again_and_a_new_one_is_found(tmp_path, monkeypatch):
    def add(name):
        with zipfile.ZipFile(path := tmp_path / f"{name}.zip", "w") as archive:
            archive.writestr(f"{name}.py", f"NAME = {name!r}")
        monkeypatch.syspath_prepend(path)
        return importlib.import_module(name).NAME

    def read_directory(path, original=zipimport._read_directory):
        read.append(path)
        return original(path)

    read = []
    monkeypatch.setattr(sys, "path_importer_cache", {})
    add("shipped_first")
    keep_zip_listings()
    monkeypatch.setattr(zipimport, "_read_directory", read_directory)
    assert add("shipped_later") == "shipped_later"
    assert read == [str(tmp_path / "shipped_later.zip")]
