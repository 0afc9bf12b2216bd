"""Builds the small Paddle models of the tests: `python build_models.py FOLDER`.

Old-style graphs are put together op by op, since Paddle 3 has dropped the layers that wrote these ops.
"""

import contextlib
import sys
from pathlib import Path

import numpy as np
import paddle
from paddle import static

HAS_PIR = int(paddle.__version__.split(".")[0]) >= 3
ELEM_TYPES = {"int64": 0, "float32": 1, "int32": 2, "float64": 3, "int16": 4, "float16": 5, "bfloat16": 6}
ELEM_TYPES |= {"uint8": 7, "int8": 8, "bool": 9, "complex64": 10, "complex128": 11}
WEIGHTS = (np.arange(1, 14, dtype="float32") / 10).reshape(13, 1)
BIAS = np.array([0.5], "float32")


class Graph:
    def __init__(self):
        self.program = static.Program()
        self.block = self.program.global_block()
        self.values = {}
        self.feeds = []

    def feed(self, name, shape, dtype="float32", lod=0):
        self.feeds.append((name, shape, dtype, lod))
        self.block.create_var(name=name, shape=shape, dtype=dtype, lod_level=lod, need_check_feed=True)
        return name

    def parameter(self, name, value):
        self.values[name] = value
        self.block.create_var(name=name, shape=value.shape, dtype=value.dtype, persistable=True)
        return name

    def op(self, kind, inputs, outputs, **attrs):
        """Returns the name of the first output."""
        for name in outputs.values():
            self.block.create_var(name=name, dtype="float32")  # the op then infers the real type
        op = self.block.append_op(
            type=kind, inputs=self._vars(inputs), outputs=self._vars(outputs), attrs=attrs
        )
        op.desc.remove_attr("op_callstack")
        return next(iter(outputs.values()))

    def _vars(self, slots):
        return {
            slot: [self.block.var(name) for name in np.atleast_1d(names).tolist()]
            for slot, names in slots.items()
        }

    def save(self, folder, fetches, graph="model.pdmodel", params="model.pdiparams", config=True):
        """`fetches` maps each output to its alias. Without `params`, each parameter gets its own file."""
        folder.mkdir()
        static.io.prepend_feed_ops(self.program, [feed[0] for feed in self.feeds])
        static.io.append_fetch_ops(self.program, list(fetches))
        for op in self.block.ops:
            op.desc.remove_attr("op_callstack")
        (folder / graph).write_bytes(self.program.desc.serialize_to_string())
        for name, value in sorted(self.values.items()):
            tensor = static.global_scope().var(name).get_tensor()
            tensor.set(value, paddle.CPUPlace())
            save = getattr(paddle.base.core, "save_dense_tensor", None) or paddle.base.core.save_lod_tensor
            save(tensor, str(folder / name))
            if params:
                with (folder / params).open("ab") as combined:
                    combined.write((folder / name).read_bytes())
                (folder / name).unlink()
        if config:
            entries = [entry("feed", name, name, *rest) for name, *rest in self.feeds]
            for name, alias in fetches.items():
                var = self.block.var(name)
                dtype = paddle.base.data_feeder.convert_dtype(var.dtype).replace("uint16", "bfloat16")
                entries.append(entry("fetch", name, alias, var.shape, dtype, var.desc.lod_level()))
            (folder / "serving_server_conf.prototxt").write_text("".join(entries))


def entry(kind, name, alias, shape, dtype, lod):
    """As Paddle Serving's converter writes it: no dynamic axes, and [-1] for a LoD variable."""
    sizes = [-1] if lod else [size for size in shape if size >= 0]
    lines = [f'name: "{name}"', f'alias_name: "{alias}"', f"is_lod_tensor: {str(bool(lod)).lower()}"]
    lines += [f"{kind}_type: {ELEM_TYPES[dtype]}", *(f"shape: {size}" for size in sizes)]
    return f"{kind}_var {{\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def linear(folder, multiply="matmul_v2", **files):
    g = Graph()
    weights, bias = g.parameter("fc_0.w_0", WEIGHTS), g.parameter("fc_0.b_0", BIAS)
    product = g.op(multiply, {"X": g.feed("x", [-1, 13]), "Y": weights}, {"Out": "fc_0.tmp_0"})
    price = g.op("elementwise_add", {"X": product, "Y": bias}, {"Out": "fc_0.tmp_1"}, axis=1)
    g.save(folder, {price: "price"}, **files)


def linear_pir(folder):
    layer = paddle.nn.Linear(13, 1)
    layer.weight.set_value(WEIGHTS)
    layer.bias.set_value(BIAS)
    paddle.jit.save(layer, str(folder / "model"), input_spec=[static.InputSpec([None, 13], "float32", "x")])
    entries = (
        entry("feed", "x", "x", [13], "float32", 0),
        entry("fetch", "linear_0.tmp_1", "price", [1], "float32", 0),
    )
    (folder / "serving_server_conf.prototxt").write_text("".join(entries))


def every_type(folder):
    g = Graph()
    outputs = [
        g.op("assign", {"X": g.feed(f"{dtype}_in", [-1, 2], dtype)}, {"Out": f"{dtype}_out"})
        for dtype in ELEM_TYPES
    ]
    g.save(folder, {name: name for name in outputs})


def lod(folder):
    g = Graph()
    table = g.parameter("embedding_0.w_0", np.arange(400, dtype="float32").reshape(100, 4) / 100)
    embedded = g.op(
        "lookup_table", {"Ids": g.feed("words", [-1, 1], "int64", lod=1), "W": table}, {"Out": "embedded"}
    )
    g.block.var(embedded).desc.set_lod_level(1)
    pooled = g.op("sequence_pool", {"X": embedded}, {"Out": "pooled", "MaxIndex": "unused"}, pooltype="SUM")
    g.save(folder, {pooled: pooled, embedded: embedded})


def row_mixer(folder):
    g = Graph()
    x = g.feed("x", [-1, 13])
    mean = g.op("reduce_mean", {"X": x}, {"Out": "mean"}, dim=[0], keep_dim=True)
    g.save(folder, {g.op("elementwise_sub", {"X": x, "Y": mean}, {"Out": "centred"}): "centred"})


def complex_output(folder):
    g = Graph()
    x = g.feed("x", [-1, 2])
    y = g.op("scale", {"X": x}, {"Out": "y"}, scale=1.0, bias=1.0, bias_after_scale=True)
    g.save(folder, {y: "y", g.op("complex", {"X": x, "Y": y}, {"Out": "z"}): "z"}, params=None, config=False)


def detector(folder):
    """Finds ink: a cell's objectness rises with its darkness, so a white image has no boxes."""
    g = Graph()
    im_shape, image = g.feed("im_shape", [-1, 2]), g.feed("image", [-1, 3, -1, -1])
    scale_factor = g.feed("scale_factor", [-1, 2])
    random = np.random.default_rng(0)
    stem = -random.uniform(0.5, 1.5, (4, 3, 8, 8)).astype("float32") / 192
    head = random.normal(0, 0.5, (7, 4, 1, 1)).astype("float32")  # x, y, w, h, objectness, two classes
    head[4] = 5

    def conv(name, x, weights, bias, stride):
        inputs = {"Input": x, "Filter": g.parameter(f"{name}.w_0", weights)}
        y = g.op("conv2d", inputs, {"Output": f"{name}.tmp_0"}, strides=[stride, stride], data_format="NCHW")
        inputs = {"X": y, "Y": g.parameter(f"{name}.b_0", np.array(bias, "float32"))}
        return g.op("elementwise_add", inputs, {"Out": f"{name}.tmp_1"}, axis=1)

    ink = g.op("relu", {"X": conv("stem", image, stem, [0.9] * 4, 8)}, {"Out": "ink"})
    cells = conv("head", ink, head, [0, 0, 0, 0, -4, 1, -1], 1)
    size = g.op("elementwise_div", {"X": im_shape, "Y": scale_factor}, {"Out": "size"})
    size = g.op("cast", {"X": size}, {"Out": "whole_size"}, in_dtype=5, out_dtype=2)
    decoding = {"anchors": [16, 16], "class_num": 2, "conf_thresh": 0.01, "downsample_ratio": 8}
    boxes = g.op(
        "yolo_box", {"X": cells, "ImgSize": size}, {"Boxes": "decoded", "Scores": "scores"}, **decoding
    )
    scores = g.op("transpose2", {"X": "scores"}, {"Out": "by_class", "XShape": "unused"}, axis=[0, 2, 1])
    outputs = {"Out": "multiclass_nms3_0.tmp_0", "Index": "kept", "NmsRoisNum": "multiclass_nms3_0.tmp_2"}
    limits = {"score_threshold": 0.4, "nms_top_k": 1000, "keep_top_k": 100, "nms_threshold": 0.45}
    g.op(
        "multiclass_nms3",
        {"BBoxes": boxes, "Scores": scores},
        outputs,
        background_label=-1,
        normalized=False,
        **limits,
    )
    g.save(folder, {outputs["Out"]: "boxes", outputs["NmsRoisNum"]: "counts"})


def main(root):
    if HAS_PIR:
        linear_pir(root / "linear_pir")
    paddle.enable_static()
    with paddle.pir_utils.OldIrGuard() if HAS_PIR else contextlib.nullcontext():
        linear(root / "linear_separate", "mul", graph="__model__", params=None)
        linear(root / "linear_combined", graph="__model__", params="__params__")
        linear(root / "linear_pdmodel")
        for build in (every_type, lod, row_mixer, complex_output, detector):
            build(root / build.__name__)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
