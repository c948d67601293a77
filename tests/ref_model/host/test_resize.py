import numpy as np
import PIL
from PIL import Image

from ref_model.host.resize import resized
from ref_model.seeded import seeded_frame


def test_it_equals_pillow_for_any_sizes():
    sizes = np.random.default_rng(0).integers(1, 90, (300, 4)).tolist()
    for rows, columns, height, width in [(1, 1, 1, 1), (1, 1, 32, 32), (32, 64, 32, 64), (480, 640, 416, 416), *sizes]:
        image = seeded_frame(rows, columns, rows)
        image[: rows // 3] = 255
        expected = Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR)
        error = np.abs(resized(image, height, width) - np.asarray(expected, int)).max()
        assert error <= (int(PIL.__version__.split(".")[0]) < 13)  # earlier ones always resize the rows first


def test_the_callers_array_may_be_any_view():
    image = seeded_frame(20, 30)
    np.testing.assert_array_equal(resized(image[::-1, :, ::-1], 20, 30), image[::-1, :, ::-1])
