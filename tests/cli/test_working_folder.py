"""The command line does not depend on what the working folder holds."""

import subprocess
import sys

from samples import image_numbers, save_images


def test_a_users_own_converters_module_is_neither_run_nor_in_the_way(source, tmp_path):
    save_images(source, ["a.png", "b.png"])
    (tmp_path / "converters.py").write_text("raise SystemExit('mine')")
    subprocess.run([sys.executable, "-m", "chunkstore", "convert", "source", "a.h5"], cwd=tmp_path, check=True)
    assert image_numbers(tmp_path / "a.h5") == [0, 1]
