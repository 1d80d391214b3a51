"""A preview shows a volume by three slices."""

import numpy as np
import pytest
from PIL import Image
from samples import write

from chunkstore import Field
from chunkstore.core import with_metadata


def cells_of(cli, store, out):
    assert cli("preview", store, "-o", out).status == 0
    sheet = np.asarray(Image.open(out))
    return [sheet[6:262, left : left + 256] for left in (6, 268, 530)]


@pytest.mark.parametrize("shape", [(8, 16, 16), (None, None, None)])
@pytest.mark.one_backend
def test_three_slices_show_their_masks_in_true_proportion(store_path, tmp_path, cli, shape):
    volume, mask = np.zeros((2, 8, 16, 16), np.uint8)
    volume[:, :, 8], volume[:, 8], volume[4], mask[6:, 8, :4] = 50, 100, 200, 1
    fields = {
        "image": Field("uint8", shape, axes="ZYX"),
        "mask": Field("uint8", shape, axes="ZYX"),
        "spacing": with_metadata(Field("float64", (3,)), geometry="spacing"),
    }
    write(store_path, [{"image": volume, "mask": mask, "spacing": [2, 1, 1]}], fields)
    across, front, side = cells_of(cli, store_path, tmp_path / "grid.png")
    assert (across == 200).all()
    assert (front[128:] == 100).all() and (front[96:128] == 200).all() and np.ptp(front[30, 30]) > 20
    assert (side[:96, :128] == 50).all() and (side[:96, 128:144] == 100).all()


@pytest.mark.one_backend
def test_channels_times_and_a_flat_mask_are_shown(store_path, tmp_path, cli):
    volume = np.zeros((3, 3, 8, 8, 8), np.uint8)
    volume[1, 2] = 200
    sample = {"image": volume, "mask": np.ones((8, 8), np.uint8)}
    write(store_path, [sample], {"image": Field("uint8", volume.shape, axes="TCZYX"), "mask": Field("uint8", (8, 8))})
    across, front, side = cells_of(cli, store_path, tmp_path / "grid.png")
    assert (front == [0, 0, 200]).all() and (side == front).all() and (across != front).any()
