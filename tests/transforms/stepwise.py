"""The transforms once more, plainly: one sample, one step at a time, with a new array after each.

It takes its random numbers from the same table as the real ones, and its resizing from the same kernels. Both are
checked elsewhere, against torchvision and Pillow.
"""

import math

import numpy as np

from chunkstore.pixels import PixelPlan, render


def resize(pixels, axes, size, filter, nodata=None):
    plan = PixelPlan.of([pixels], axes, nodata)
    return render(plan.resize(plan.along(dict(zip("YX", size, strict=True)), plan.shapes), filter))[0]


class Stepwise:
    def __init__(self, sample, axes, draw):
        """`axes` has those of each image. `draw(count)` gives the next transform's numbers."""
        self.sample = {name: np.array(value) for name, value in sample.items()}
        self.axes, self.draw = dict(axes), draw

    def size(self, axis):
        return self.sample["image"].shape[self.axes["image"].index(axis)]

    def _each_box(self, change):
        if "boxes" in self.sample:
            boxes = self.sample["boxes"]
            self.sample["boxes"] = np.array([change(*box) for box in boxes.tolist()], boxes.dtype).reshape(-1, 4)

    def _each_point(self, change):
        for point in self.sample.get("keypoints", np.zeros(0)).reshape(-1, 3):
            moved = change(point[0], point[1]) if point[2] else None
            point[:] = (0, 0, 0) if moved is None else (*moved, point[2])

    def _window(self, start, size, fill, clips=True):
        for name, axes in self.axes.items():
            pixels = self.sample[name]
            for at, axis in enumerate(axes):
                if axis in size:
                    pads = [(0, 0)] * pixels.ndim
                    pads[at] = max(0, -start[axis]), max(0, start[axis] + size[axis] - pixels.shape[at])
                    pixels = np.pad(pixels, pads, constant_values=fill)
                    pixels = pixels.take(np.arange(size[axis]) + start[axis] + pads[at][0], at)
            self.sample[name] = pixels
        visible = []

        def cut(x, y, width, height):
            found, is_visible = {}, True
            for axis, low, length in (("X", x - start["X"], width), ("Y", y - start["Y"], height)):
                if clips and not (low >= 0 and low + length <= size[axis]):
                    low, high = (min(max(edge, 0), size[axis]) for edge in (low, low + length))
                    length = high - low
                    is_visible &= length > 0
                found[axis] = low, length
            visible.append(is_visible)
            return found["X"][0], found["Y"][0], found["X"][1], found["Y"][1]

        def shifted(x, y):
            x, y = x - start["X"], y - start["Y"]
            return (x, y) if 0 <= x <= size["X"] and 0 <= y <= size["Y"] else None

        self._each_box(cut)
        self._each_point(shifted)
        if clips and "boxes" in self.sample:
            self.sample["boxes.visible"] = self.sample.get("boxes.visible", True) & np.array(visible, bool)

    def _resize(self, height, width, filter="bilinear"):
        old_height, old_width = self.size("Y"), self.size("X")
        for name, axes in self.axes.items():
            self.sample[name] = resize(
                self.sample[name], axes, (height, width), filter if name == "image" else "nearest"
            )
        across, down = width / old_width, height / old_height
        self._each_box(lambda x, y, w, h: (x * across, y * down, w * across, h * down))
        self._each_point(lambda x, y: (x * width / old_width, y * height / old_height))

    def _mirror(self, axis):
        extent = self.size(axis)
        for name, axes in self.axes.items():
            self.sample[name] = np.flip(self.sample[name], axes.index(axis))
        self._each_box(lambda x, y, w, h: (extent - x - w, y, w, h) if axis == "X" else (x, extent - y - h, w, h))
        self._each_point(lambda x, y: (extent - x, y) if axis == "X" else (x, extent - y))

    def Resize(self, size, filter):
        self._resize(*size, filter)

    def Letterbox(self, size, fill):
        scale = min(size[0] / self.size("Y"), size[1] / self.size("X"))
        self._resize(*(max(1, round(self.size(axis) * scale)) for axis in "YX"))
        size = dict(zip("YX", size, strict=True))
        self._window({axis: -((size[axis] - self.size(axis)) // 2) for axis in size}, size, fill, clips=False)

    def CenterCrop(self, size, fill):
        size = dict(zip("YX", size, strict=True))
        spare = {axis: self.size(axis) - size[axis] for axis in size}
        self._window({axis: round(n / 2) if n >= 0 else -(-n // 2) for axis, n in spare.items()}, size, fill)

    def RandomCrop(self, size, padding, pad_if_needed, fill):
        size, start = dict(zip("YX", size, strict=True)), {}
        for axis, drawn in zip(size, self.draw(2), strict=True):
            before = padding + max(0, size[axis] - self.size(axis) - 2 * padding)
            start[axis] = int(drawn * (self.size(axis) + 2 * before - size[axis] + 1)) - before
        self._window(start, size, fill)

    def RandomResizedCrop(self, size):
        drawn, height, width = self.draw(22), self.size("Y"), self.size("X")
        for share, slant in zip(drawn[:10], drawn[10:20], strict=True):
            area, ratio = height * width * (0.08 + share * 0.92), 3 / 4 * (16 / 9) ** slant
            rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < rows <= height and 0 < columns <= width:
                top, left = int(drawn[20] * (height - rows + 1)), int(drawn[21] * (width - columns + 1))
                break
        else:
            rows, columns = min(height, round(width * 4 / 3)), min(width, round(height * 4 / 3))
            top, left = (height - rows) // 2, (width - columns) // 2
        self._window({"Y": top, "X": left}, {"Y": rows, "X": columns}, 0)
        self._resize(*size)

    def RandomFlip(self, vertical, pairs):
        self._each_point(lambda x, y: (x, y))
        for axis, drawn, is_chosen in zip("XY", self.draw(2), (True, vertical), strict=True):
            if is_chosen and drawn < 0.5:
                self._mirror(axis)
                for one, other in pairs if "keypoints" in self.sample else ():
                    self.sample["keypoints"][:, [one, other]] = self.sample["keypoints"][:, [other, one]]

    def RandomRotate90(self):
        self._each_point(lambda x, y: (x, y))
        quarters = int(self.draw(1)[0] * 4)
        for _ in range(quarters):
            width = self.size("X")
            for name, axes in self.axes.items():
                self.sample[name] = np.rot90(self.sample[name], 1, (axes.index("Y"), axes.index("X")))
            self._each_box(lambda x, y, w, h, width=width: (y, width - x - w, h, w))
            self._each_point(lambda x, y, width=width: (y, width - x))

    def Normalize(self, mean, std, scale):
        self.sample["image"] = (self.sample["image"].astype("f4") * np.float32(scale) - np.float32(mean)) / np.float32(
            std
        )

    def ChannelsFirst(self):
        axes, image = self.axes["image"], self.sample["image"]
        self.sample["image"] = np.moveaxis(image, axes.index("C"), 0) if "C" in axes else image[None]
        self.axes["image"] = "C" + axes.replace("C", "")

    def function(self):
        self.sample["image"] = self.sample["image"][..., ::-1]
